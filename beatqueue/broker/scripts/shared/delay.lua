--@include clock
--@include horizon
--@include lane
--@include lock
--@include stamp

-- Returns the name of its entry.
local function park(due, locks, lane, lane_name, task_id, message, stamp, delay)
  local entry = task_id
  message = restamp(message, stamp)
  -- Task ids may repeat, or be missing.
  local copies = redis.call('HLEN', lane.parked)
  while redis.call('HSETNX', lane.parked, entry, message) == 0 do
    copies = copies + 1
    entry = task_id .. '\n' .. copies
  end
  redis.call('ZADD', lane.delayed, now() + delay, entry)
  redis.call('ZADD', due, 'LT', now() + delay, lane_name)
  if delay < HORIZON then
    wake(lane)
  end
  follow_to_lane(locks, message, lane, entry)
  return entry
end

local function unpark(lane, entry)
  local message = redis.call('HGET', lane.parked, entry)
  redis.call('HDEL', lane.parked, entry)
  redis.call('ZREM', lane.delayed, entry)
  return message
end

local function update_due(due, lane, lane_name, not_before)
  local first = redis.call('ZRANGE', lane.delayed, 0, 0, 'WITHSCORES')
  if first[1] then
    redis.call('ZADD', due, math.max(tonumber(first[2]), not_before or 0), lane_name)
  else
    redis.call('ZREM', due, lane_name)
  end
end
