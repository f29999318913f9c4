-- Frees a task's place under a limit, and gives the next task its turn. A `review` also frees the
-- places of tasks whose leases have ended, and forgets a limit that is no longer in use.
-- KEYS     due, locks, control, rules, reviews, the lane's four, the limit's three
-- ARGV[1]  {name, queue?, lane, permit?: [held, token], review?}
-- Returns  the lane whose keys it needs to go on, if any
--@include limit

local request = cjson.decode(ARGV[1])
local limit = limit_at(10, request.name, nil, request.queue)

local function forget()
  redis.call('UNLINK', limit.starts)
  redis.call('HDEL', rules, 'rule:' .. limit.name, 'timer:' .. limit.name, 'turn:' .. limit.name)
  redis.call('ZREM', reviews, limit.name)
end

if request.permit then
  redis.call('SREM', limit.running, cjson.encode(request.permit))
end
if not request.review then
  local needed = advance(limit, request.lane)
  if redis.call('EXISTS', limit.waiting, limit.running, limit.starts) == 0 then
    forget()
  end
  return needed
elseif tonumber(redis.call('ZSCORE', reviews, limit.name) or NO_DUE_TIME) > now() then
  return false
end

for _, permit in ipairs(redis.call('SMEMBERS', limit.running)) do
  -- The key that a permit names is only read, and is on the same shard as the limit.
  if redis.call('HEXISTS', unpack(cjson.decode(permit))) == 0 then
    redis.call('SREM', limit.running, permit)
  end
end
-- A second turn would overtake one that is still on its way to a worker.
local is_moving = tonumber(redis.call('HGET', rules, 'turn:' .. limit.name) or 0) > now() - SECOND
local needed = not is_moving and advance(limit, request.lane)
local rate_matters_until = (redis.call('LINDEX', limit.starts, 0) or 0) + (limit.rule.period or 0)
if redis.call('EXISTS', limit.waiting) == 1 then
  redis.call('ZADD', reviews, math.max(room_at(limit, 1) or 0, now()) + SECOND, limit.name)
elseif redis.call('EXISTS', limit.running) == 1 then
  redis.call('ZADD', reviews, now() + 10 * SECOND, limit.name)
elseif rate_matters_until > now() then
  redis.call('ZADD', reviews, rate_matters_until, limit.name)
else
  forget()
end
return needed
