-- Forgets a holder that has no lease left.
-- KEYS     holders, held, marks, profiles
-- ARGV[1]  {holder, if_expired}
--@include lease

local request = cjson.decode(ARGV[1])
if may_settle(request) and redis.call('EXISTS', held) == 0 then
  redis.call('ZREM', holders, request.holder)
  redis.call('HDEL', KEYS[4], request.holder)
  redis.call('DEL', marks)
end
