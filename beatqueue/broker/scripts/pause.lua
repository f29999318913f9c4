-- Stops or resumes fetching from a queue.
-- KEYS     control
-- ARGV[1]  {queue, paused}

local request = cjson.decode(ARGV[1])
if request.paused then
  redis.call('HSET', KEYS[1], 'paused:' .. request.queue, 1)
else
  redis.call('HDEL', KEYS[1], 'paused:' .. request.queue)
end
