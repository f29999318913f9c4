-- Records that a queue has partitions, so that every worker reads them whatever its own settings say.
-- KEYS     control
-- ARGV[1]  {queue, count}
-- Returns  how many a producer may use, which is one while the queue has a limit

local control, request = KEYS[1], cjson.decode(ARGV[1])
local field = 'partitions:' .. request.queue

if redis.call('HEXISTS', control, 'limit:' .. request.queue) == 1 then
  return 1
end
if tonumber(redis.call('HGET', control, field) or 1) < request.count then
  redis.call('HSET', control, field, request.count)
end
return request.count
