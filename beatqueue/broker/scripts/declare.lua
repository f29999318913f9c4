-- Records a queue or a binding: for good, or until it has gone unused for a time.
-- KEYS     expiring, then the sets to add the member to, then the lists to measure
-- ARGV[1]  {member, set_count, expires?, entry?}
-- Returns  the total length of the lists
--@include clock

local request = cjson.decode(ARGV[1])
if request.expires then
  redis.call('ZADD', KEYS[1], now() + request.expires, request.entry)
end
local length = 0
for index = 2, #KEYS do
  if index <= 1 + request.set_count then
    redis.call('SADD', KEYS[index], request.member)
  else
    length = length + redis.call('LLEN', KEYS[index])
  end
end
return length
