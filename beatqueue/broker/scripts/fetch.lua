-- A consumer's round trip: ends the leases that it is done with, marks what it is about to
-- start, and pops and leases more.
-- KEYS     holders, held, marks, control, due, locks, each queue's marker, then the lists in the order to try
-- ARGV[1]  {holder, lease, acks, unmarks, marks: {token: mark}, count, mark_count, mark, serial,
--           queues, suffixes, partitions?, reach?}. With no holder, messages are popped and not leased.
--          On Cluster, each queue has its partition, and only the first `reach` lists are popped.
-- Returns  {acked} if the holder is not enlisted, else
--          {acked, leases held, latest revoke, tokens not held, {lane, wait}..., {lane, messages}...,
--           the queues that have a limit, 1 if another consumer polls them all,
--           the position of the first list that still has messages (given `reach`, or after too many bytes) or -1}
--@include horizon
--@include lock
--@include watch

local holders, held, marks, control, due, locks = unpack(KEYS, 1, 6)
local request = cjson.decode(ARGV[1])
local queues = request.queues
-- A reply must arrive well within a link's timeout. One message is taken whatever its size.
local MOST_BYTES, FIRST_POP = 16 * 1024 * 1024, 32

local acked, not_held = 0, {}
if request.holder then
  if request.acks[1] then
    acked = redis.call('HDEL', held, unpack(request.acks))
    redis.call('HDEL', marks, unpack(request.acks))
  end
  local deadline = tonumber(redis.call('ZSCORE', holders, request.holder))
  if not deadline then
    return {acked}
  end
  -- Renewal is the keeper's job; this only covers for a keeper that is late.
  if deadline < now() + request.lease / 2 then
    redis.call('ZADD', holders, now() + request.lease, request.holder)
  end
  if request.unmarks[1] then
    redis.call('HDEL', marks, unpack(request.unmarks))
  end
  for token, mark in pairs(request.marks) do
    if redis.call('HEXISTS', held, token) == 1 then
      redis.call('HSET', marks, token, mark)
    else
      not_held[#not_held + 1] = token
    end
  end
end

local function for_each_queue(prefix, ...)
  local fields = {...}
  for index, queue in ipairs(queues) do
    table.insert(fields, index, prefix .. queue)
  end
  return redis.call('HMGET', control, unpack(fields))
end

local paused = for_each_queue('paused:', 'revoked', 'limited')
local latest_revoke, rules, gates, limited = paused[#queues + 1], {}, {}, {}
if paused[#queues + 2] and queues[1] then
  rules, gates = for_each_queue('limit:'), for_each_queue('gate:')
end

local lists, position_of, left = {}, {}, request.count
for position = 0, #KEYS - 7 - #queues do
  local index, list = position % #queues + 1, KEYS[7 + #queues + position]
  local is_notices = position < #queues and request.suffixes[1] == '!'
  local has_limit = rules[index] and not is_notices
  if not (paused[index] or has_limit and tonumber(gates[index] or 0) > now()) then
    lists[#lists + 1] = list
    position_of[list] = position
    -- The rest of a batch would most likely have to be handed back.
    if has_limit and redis.call('EXISTS', list) == 1 then
      left = math.min(left, 1)
    end
  end
  if position < #queues and rules[index] then
    limited[#limited + 1] = queues[index]
  end
end

local fetched, leases, new_marks, serial = {}, {}, {}, request.serial
left = lists[1] and left or 0
local list_count, last_queue, near = #lists, nil, lists
if request.reach then
  near = {}
  for _, list in ipairs(lists) do
    near[#near + 1] = position_of[list] < request.reach and list or nil
  end
end
local near_count, ran_dry, first_left, bytes, most = #near, false, -1, 0, FIRST_POP
near[near_count + 1], near[near_count + 2] = 'RIGHT', 'COUNT'
while left > 0 do
  near[near_count + 3] = math.min(left, most)
  local popped = near_count > 0 and redis.call('LMPOP', near_count, unpack(near))
  if not popped then
    ran_dry = true
    break
  end
  local position, messages = position_of[popped[1]], popped[2]
  for index = 1, #messages do
    bytes = bytes + #messages[index]
    if bytes > MOST_BYTES then
      for _ = index + 1, #messages do
        redis.call('RPUSH', popped[1], table.remove(messages))
      end
      first_left, left = position, 0
      break
    end
  end
  most = math.ceil((MOST_BYTES - bytes + 1) * (request.count - left + #messages) / (bytes + 1))
  last_queue = position % #queues + 1
  local lane = queues[last_queue] .. '\n' .. request.suffixes[math.floor(position / #queues) + 1]
  if request.partitions and request.partitions[last_queue] > 0 then
    lane = lane .. '\r' .. request.partitions[last_queue]
  end
  if request.holder then
    for _, message in ipairs(messages) do
      local token = string.format('%d ', serial) .. lane
      serial = serial + 1
      leases[#leases + 1] = token
      leases[#leases + 1] = message
      -- Only a stamp or a lock's tag makes a message start with {"be.
      if string.byte(message, 4) == 101 then
        follow(locks, message, {held = held, marks = marks, token = token})
      end
      if #new_marks < 2 * request.mark_count then
        new_marks[#new_marks + 1] = token
        new_marks[#new_marks + 1] = request.mark
      end
    end
  end
  fetched[#fetched + 1] = lane
  fetched[#fetched + 1] = messages
  left = left - #messages
end
if leases[1] then
  redis.call('HSET', held, unpack(leases))
end
if new_marks[1] then
  redis.call('HSET', marks, unpack(new_marks))
end

for index = 1, request.reach and list_count or 0 do
  if redis.call('EXISTS', lists[index]) == 1 then
    first_left = position_of[lists[index]]
    break
  end
end
if first_left >= 0 then
  redis.call('ZADD', KEYS[7 + first_left % #queues], 0, '')
elseif ran_dry then
  redis.call('DEL', unpack(KEYS, 7, 6 + #queues))
elseif last_queue and redis.call('EXISTS', unpack(lists, 1, list_count)) > 0 then
  redis.call('ZADD', KEYS[6 + last_queue], 0, '')
end

local is_covered = false
if request.holder and request.count > 0 and queues[1] and redis.call('ZCARD', holders) > SMALL_FLEET then
  local is_idle = request.mark_count > 0 and not last_queue
  is_covered = share_watch(control, request.holder, is_idle, queues, for_each_queue('watch:'), 6)
end

local coming = redis.call('ZRANGE', due, '-inf', now() + HORIZON, 'BYSCORE', 'LIMIT', 0, 100, 'WITHSCORES')
for index = 2, #coming, 2 do
  coming[index] = coming[index] - now()
end
return {acked, redis.call('HLEN', held), tonumber(latest_revoke or 0), not_held, coming, fetched, limited,
  is_covered and 1 or 0, first_left}
