-- Deletes the ready and delayed messages of a queue.
-- KEYS     due, then four for each lane
-- ARGV[1]  the lanes
-- Returns  how many messages there were
--@include lane

local count = 0
for index, name in ipairs(cjson.decode(ARGV[1])) do
  local lane = lane_at(4 * index - 2)
  count = count + redis.call('LLEN', lane.ready) + redis.call('ZCARD', lane.delayed)
  redis.call('UNLINK', lane.ready, lane.wake, lane.delayed, lane.parked)
  redis.call('ZREM', KEYS[1], name)
end
return count
