-- A schedule's record is its settled time, then each slot after that which the broker has seen.
-- A slot that was dropped, because another task held its lock, ends in "x".

-- Returns nothing for a new slot, else 'sent' or 'dropped'.
local function fate_of_slot(slots, schedule, at)
  local settled
  for time, dropped in string.gmatch(redis.call('HGET', slots, schedule) or '', '(%d+)(x?)') do
    if settled and tonumber(time) == at then
      return dropped == 'x' and 'dropped' or 'sent'
    end
    settled = settled or tonumber(time)
  end
  return settled and at <= settled and 'sent'
end

local function record_slot(slots, schedule, at, settled, dropped)
  local kept = {}
  for time, mark in string.gmatch(redis.call('HGET', slots, schedule) or '0', '(%d+)(x?)') do
    if not kept[1] then
      kept[1] = string.format('%d', math.max(tonumber(time), settled))
      kept[2] = string.format('%d', at) .. (dropped and 'x' or '')
    elseif tonumber(time) > settled then
      kept[#kept + 1] = time .. mark
    end
  end
  redis.call('HSET', slots, schedule, table.concat(kept, ' '))
end
