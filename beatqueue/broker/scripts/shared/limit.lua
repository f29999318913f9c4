--@include delay

-- The first KEYS of every script that includes this.
local due, locks, control, rules, reviews = unpack(KEYS, 1, 5)
local lane = lane_at(6)

-- A task that waits for a limit is parked until this time, unless its turn comes.
local NO_DUE_TIME = 4102444800000000
local SECOND = 1000000

-- A rule is {concurrency?, count?, period?}. That of a queue's limit is stored in `control`.
local function limit_at(index, name, rule, queue)
  local stored = not rule and redis.call('HGET', queue and control or rules, queue and name or 'rule:' .. name)
  return {
    name = name, rule = rule or stored and cjson.decode(stored) or {}, queue = queue,
    running = KEYS[index], starts = KEYS[index + 1], waiting = KEYS[index + 2],
  }
end

-- When `wanted` more tasks could start, or nothing if one must end first.
local function room_at(limit, wanted)
  local rule = limit.rule
  if rule.concurrency and redis.call('SCARD', limit.running) + wanted > rule.concurrency then
    return nil
  elseif rule.count and wanted > rule.count then
    return nil
  end
  local start = rule.count and redis.call('LINDEX', limit.starts, rule.count - wanted)
  return start and start + rule.period or 0
end

local function has_room(limit, wanted)
  return (room_at(limit, wanted) or NO_DUE_TIME) <= now()
end

-- A queue's tasks wait on its own lists, which fetches pass over until the time on its gate.
local function set_gate(limit)
  if has_room(limit, 1) then
    if redis.call('HDEL', control, 'gate:' .. limit.queue) == 1 then
      wake(lane)
    end
  else
    redis.call('HSET', control, 'gate:' .. limit.queue, room_at(limit, 1) or now() + SECOND)
  end
end

-- Gives the first waiting task its turn: now, or when the rate allows. A turn is no promise, so one
-- too many is harmless. Returns that task's lane instead, if this script was not given its keys.
local function advance(limit, lane_name)
  if limit.queue then
    return set_gate(limit)
  end
  local at, timer = room_at(limit, 1), 'timer:' .. limit.name
  if not at or (at > now() and tonumber(redis.call('HGET', rules, timer)) == at) then
    return
  end
  for _ = 1, 500 do
    local first = redis.call('ZRANGE', limit.waiting, 0, 0)[1]
    if not first then
      return
    end
    local its_lane, entry = unpack(cjson.decode(first))
    if its_lane ~= lane_name then
      return its_lane
    end
    redis.call('ZREM', limit.waiting, first)
    if tonumber(redis.call('ZSCORE', lane.delayed, entry)) == NO_DUE_TIME then
      if at > now() then
        redis.call('ZADD', lane.delayed, at, entry)
        redis.call('HSET', rules, timer, at)
      else
        redis.call('RPUSH', lane.ready, unpark(lane, entry))
        redis.call('HSET', rules, 'turn:' .. limit.name, now())
      end
      update_due(due, lane, lane_name)
      return wake(lane)
    end
  end
  return lane_name
end
