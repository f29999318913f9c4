-- Lets a leased task start if all of its limits have room, and else makes it wait for its turn.
-- KEYS     due, locks, control, rules, reviews, the lane's four, held, marks, then three for each limit
-- ARGV[1]  {token, lane, id, stamp, turn, had_turn, takes, limits: [{name, rule | queue}]}
--          Without `takes`, a task that could start is left as it is.
-- Returns  {'started' | 'free' | 'gone' | 'gated' | 'waits', {limit, lane that it needs}...}
--@include limit

local held, marks = KEYS[10], KEYS[11]
local request = cjson.decode(ARGV[1])
local permit = cjson.encode({held, request.token})

local limits, blocker = {}, nil
for index, given in ipairs(request.limits) do
  limits[index] = limit_at(9 + 3 * index, given.name, given.rule, given.queue)
end
if redis.call('HEXISTS', held, request.token) == 0 then
  return {'gone', {}}
elseif redis.call('SISMEMBER', limits[1].running, permit) == 1 then
  return {'started', {}}
end
for _, limit in ipairs(limits) do
  local others_are_first = not request.had_turn and redis.call('EXISTS', limit.waiting) == 1
  if not blocker and (others_are_first or not has_room(limit, 1)) then
    blocker = limit
  end
end
if not blocker and not request.takes then
  return {'free', {}}
end

if blocker and not blocker.queue then
  local message = redis.call('HGET', held, request.token)
  redis.call('HDEL', held, request.token)
  redis.call('HDEL', marks, request.token)
  local entry = park(due, locks, lane, request.lane, request.id, message, request.stamp, NO_DUE_TIME - now())
  redis.call('ZADD', blocker.waiting, request.turn, cjson.encode({request.lane, entry}))
end

local elsewhere = {}
for _, limit in ipairs(limits) do
  if not blocker then
    redis.call('SADD', limit.running, permit)
    if limit.rule.count then
      redis.call('LPUSH', limit.starts, now())
      redis.call('LTRIM', limit.starts, 0, limit.rule.count - 1)
    end
  end
  if not limit.queue then
    redis.call('HSET', rules, 'rule:' .. limit.name, cjson.encode(limit.rule))
  end
  redis.call('ZADD', reviews, 'LT', now() + SECOND, limit.name)
  -- A start gives up to two turns, so that a limit with much room fills quickly. A task that waits
  -- passes on the turn that it had, and sets the timer of a rate that is used up.
  local turns = not blocker and (has_room(limit, 2) and 2 or 1) or 0
  if blocker and (request.had_turn or not has_room(limit, 1)) and not (blocker.queue and not limit.queue) then
    turns = 1
  end
  for _ = 1, turns do
    local needed = advance(limit, request.lane)
    if needed then
      elsewhere[#elsewhere + 1] = limit.name
      elsewhere[#elsewhere + 1] = needed
    end
  end
end
return {not blocker and 'started' or blocker.queue and 'gated' or 'waits', elsewhere}
