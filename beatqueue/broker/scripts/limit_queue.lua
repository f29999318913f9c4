-- Sets or removes the limit of a queue.
-- KEYS     control, the queue's marker
-- ARGV[1]  {queue, rule?}, where the rule is JSON text

local control, request = KEYS[1], cjson.decode(ARGV[1])
local field = 'limit:' .. request.queue

-- A fetch looks for limits only while 'limited' counts some.
local change = request.rule and redis.call('HSET', control, field, request.rule) or -redis.call('HDEL', control, field)
if redis.call('HINCRBY', control, 'limited', string.format('%d', change)) <= 0 then
  redis.call('HDEL', control, 'limited')
end
redis.call('HDEL', control, 'gate:' .. request.queue)
redis.call('ZADD', KEYS[2], 0, '')
