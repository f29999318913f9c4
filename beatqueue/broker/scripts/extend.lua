-- Renews all the leases of a holder, if it is still enlisted.
-- KEYS     holders
-- ARGV[1]  {holder, lease}
--@include clock

local request = cjson.decode(ARGV[1])
redis.call('ZADD', KEYS[1], 'XX', now() + request.lease, request.holder)
