-- Remembers revokes, each at a time of its own, so that workers can read on from the last one they saw.
-- KEYS     revoked, control
-- ARGV[1]  {subjects, most}
-- Returns  the time of the last
--@include clock

local revoked, control = KEYS[1], KEYS[2]
local request = cjson.decode(ARGV[1])

local time = math.max(now(), tonumber(redis.call('HGET', control, 'revoked') or 0))
for _, subject in ipairs(request.subjects) do
  time = time + 1
  redis.call('ZADD', revoked, time, subject)
end
redis.call('HSET', control, 'revoked', time)
redis.call('ZREMRANGEBYRANK', revoked, 0, -request.most - 1)
return time
