-- Renews all the leases of a holder, and finds the chores that are waiting.
-- KEYS     holders, promoters, due, expiring
-- ARGV[1]  {name, lease, promotes}
-- Returns  {holders whose leases ran out, lanes with messages due, expired queues and bindings}
--@include clock

local holders, promoters, due, expiring = unpack(KEYS)
local request = cjson.decode(ARGV[1])

redis.call('ZADD', holders, 'XX', now() + request.lease, request.name)
if request.promotes then
  redis.call('ZADD', promoters, now() + request.lease, request.name)
  redis.call('ZREMRANGEBYSCORE', promoters, '-inf', now())
end

local function overdue(key)
  return redis.call('ZRANGE', key, '-inf', now(), 'BYSCORE', 'LIMIT', 0, 200)
end
return {overdue(holders), overdue(due), overdue(expiring)}
