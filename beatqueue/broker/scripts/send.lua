-- Queues, delays or broadcasts messages, unless the server has seen this send before.
-- KEYS     senders, promoters, due, slots, then four for each lane
-- ARGV[1]  {sender, number, first, runs: [{lane | topic, count, delay?, id?, name?, slot?, same_slot?}]}
-- ARGV[2+] the messages of each run in turn
--@include delay

local senders, promoters, due, slots = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local request = cjson.decode(ARGV[1])
local SENDERS_REMEMBERED = 10000

if request.first then
  redis.call('ZREMRANGEBYRANK', senders, 0, -SENDERS_REMEMBERED)
end
if redis.call('ZADD', senders, 'GT', 'CH', request.number, request.sender) == 0 then
  return
end

-- A schedule's record is its settled time, then each accepted slot after that.
local function accept(schedule, at, settled)
  local record = {}
  for time in string.gmatch(redis.call('HGET', slots, schedule) or '0', '%d+') do
    record[#record + 1] = tonumber(time)
  end
  if at <= record[1] then
    return false
  end
  local kept = {string.format('%d', math.max(record[1], settled)), string.format('%d', at)}
  for index = 2, #record do
    if record[index] == at then
      return false
    elseif record[index] > settled then
      kept[#kept + 1] = string.format('%d', record[index])
    end
  end
  redis.call('HSET', slots, schedule, table.concat(kept, ' '))
  return true
end

local position, slot_is_new = 2, false
for _, run in ipairs(request.runs) do
  -- One slot may be routed to several queues.
  if run.slot and not run.same_slot then
    slot_is_new = accept(unpack(run.slot))
  end
  if not run.slot or slot_is_new then
    if run.topic then
      redis.call('PUBLISH', run.topic, ARGV[position])
    else
      local lane = lane_at(1 + 4 * run.lane)
      -- With nobody to promote it, a delayed message must be where a stock worker can see it.
      if run.delay and redis.call('ZCOUNT', promoters, now(), '+inf') > 0 then
        park(due, lane, run.name, run.id, ARGV[position], '{"due":true}', run.delay)
      else
        redis.call('LPUSH', lane.ready, unpack(ARGV, position, position + run.count - 1))
        wake(lane)
      end
    end
  end
  position = position + run.count
end
