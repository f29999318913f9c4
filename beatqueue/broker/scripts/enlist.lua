-- Lets a holder take leases.
-- KEYS     holders, profiles
-- ARGV[1]  {holder, lease}
-- ARGV[2]  its profile
--@include clock

local request = cjson.decode(ARGV[1])
redis.call('ZADD', KEYS[1], now() + request.lease, request.holder)
redis.call('HSET', KEYS[2], request.holder, ARGV[2])
