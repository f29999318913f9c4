-- Renews all the leases of a holder, and finds the chores that are waiting.
-- KEYS     holders, promoters, due, expiring, limit reviews, lock reviews
-- ARGV[1]  {name, more: the names of other holders to renew, lease, promotes}
-- Returns  {how many holders were renewed, holders whose leases ran out, lanes with messages due,
--           expired queues and bindings, 1 if limits need a review, 1 if locks do}
--@include clock

local holders, promoters, due, expiring, limit_reviews, lock_reviews = unpack(KEYS)
local request = cjson.decode(ARGV[1])

local renewed = 0
for _, name in ipairs({request.name, unpack(request.more)}) do
  renewed = renewed + redis.call('ZADD', holders, 'XX', 'CH', now() + request.lease, name)
end
if request.promotes then
  redis.call('ZADD', promoters, now() + request.lease, request.name)
  redis.call('ZREMRANGEBYSCORE', promoters, '-inf', now())
end

local function overdue(key, most)
  return redis.call('ZRANGE', key, '-inf', now(), 'BYSCORE', 'LIMIT', 0, most or 200)
end
return {renewed, overdue(holders), overdue(due), overdue(expiring), #overdue(limit_reviews, 1), #overdue(lock_reviews, 1)}
