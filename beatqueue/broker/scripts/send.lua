-- Queues, delays or broadcasts messages, unless the server has seen this send before.
-- KEYS     senders, promoters, due, slots, locks, lock reviews, then four for each lane
-- ARGV[1]  {sender, number, first, runs: [{lane | topic, count, delay?, id?, name?, slot?, lock?, copy?}]}
--          A `copy` is the message of the run before it, for one more queue, and shares its fate.
-- ARGV[2+] the messages of each run in turn
-- Returns  {task id, id of the task that has its lock}..., for those that were not queued
--@include delay
--@include sender
--@include slot

local senders, promoters, due, slots, locks, reviews = unpack(KEYS, 1, 6)
local request = cjson.decode(ARGV[1])
local REVIEW_AFTER, REPLY_KEPT = 30000000, 3600000000

-- A key of the wrong type must end the script before it has recorded anything.
for index = 7, #KEYS, 4 do
  redis.call('LLEN', KEYS[index])
end
local reply_name = 'reply:' .. request.sender
if not is_new_send(senders, request.sender, request.number, request.first) then
  local kept = read_lock(locks, reply_name)
  return kept and tonumber(kept.number) == request.number and kept.reply or {}
end

local function with_task_id(message, old, new)
  for _, field in ipairs({'"id":', '"root_id":', '"correlation_id":'}) do
    local pattern = string.gsub(field .. old, '%p', '%%%0')
    message = string.gsub(message, pattern, function() return field .. new end)
  end
  return message
end

-- Returns the id of the task that has the lock already, and for a debounce the message that replaces its.
local function take_lock(run, lane, message)
  local wanted = run.lock
  local lock = read_lock(locks, wanted.name)
  local owner, owner_json = run.id, wanted.id_json
  if lock and wanted.lasts == 'debounce' then
    if lock.place and lock.place.parked == lane.parked and is_parked(lock) then
      unpark(lane, lock.place.entry)
      owner, owner_json = lock.owner, lock.owner_json
      message = with_task_id(message, wanted.id_json, owner_json)
    end
  elseif lock and not (wanted.is_retry and lock.owner == run.id) and counts(locks, reviews, wanted.name, lock) then
    -- A retry is never refused: it goes on without the lock.
    return not wanted.is_retry and lock.owner, wanted.is_retry and message
  end
  lock = {owner = owner, owner_json = owner_json, nonce = wanted.nonce, lasts = wanted.lasts}
  redis.call('HSET', locks, wanted.name, cjson.encode(lock))
  redis.call('ZADD', reviews, now() + (wanted.period or REVIEW_AFTER + (run.delay or 0)), wanted.name)
  return owner ~= run.id and owner, message
end

local function deliver(run, lane, id, message, ...)
  -- With nobody to promote it, a delayed message must be where a stock worker can see it.
  local debounced = run.lock and run.lock.lasts == 'debounce'
  if run.delay and (debounced or redis.call('ZCOUNT', promoters, now(), '+inf') > 0) then
    park(due, locks, lane, run.name, id, message, '{"due":true}', run.delay)
    return
  end
  redis.call('LPUSH', lane.ready, message, ...)
  wake(lane)
  if run.lock then
    follow_to_lane(locks, message, lane)
  end
end

local position, dropped, reply = 2, false, {}
for _, run in ipairs(request.runs) do
  local lane, message, owner = run.lane and lane_at(3 + 4 * run.lane), ARGV[position], nil
  if not run.copy then
    local fate = run.slot and fate_of_slot(slots, run.slot[1], run.slot[2])
    if fate then
      owner, message = fate == 'dropped' and '', nil
    elseif run.lock then
      owner, message = take_lock(run, lane, message)
    end
    dropped = not message
    if run.slot and not fate then
      record_slot(slots, run.slot[1], run.slot[2], run.slot[3], dropped)
    end
    if owner then
      reply[#reply + 1] = run.id
      reply[#reply + 1] = owner
    end
  end
  if not dropped and run.topic then
    redis.call('PUBLISH', run.topic, message)
  elseif not dropped then
    deliver(run, lane, owner or run.id, message, unpack(ARGV, position + 1, position + run.count - 1))
  end
  position = position + run.count
end
if reply[1] then
  local kept = {lasts = 'period', number = string.format('%d', request.number), reply = reply}
  redis.call('HSET', locks, reply_name, cjson.encode(kept))
  redis.call('ZADD', reviews, now() + REPLY_KEPT, reply_name)
end
return reply
