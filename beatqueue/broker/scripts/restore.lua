-- Puts back a message that a stock worker fetched and never acknowledged.
-- KEYS     unacked, unacked_index, then four for each lane that it goes to
-- ARGV[1]  {tag}
-- ARGV[2]  the message
-- Returns  1 if it was still there
--@include lane

local request = cjson.decode(ARGV[1])
redis.call('ZREM', KEYS[2], request.tag)
if redis.call('HDEL', KEYS[1], request.tag) == 0 then
  return 0
end
for index = 3, #KEYS, 4 do
  local lane = lane_at(index)
  redis.call('RPUSH', lane.ready, ARGV[2])
  wake(lane)
end
return 1
