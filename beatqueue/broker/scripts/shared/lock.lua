--@include clock

-- A lock belongs to one message, which names it in a key of its own. The lock's record follows that
-- message from place to place, and the lock counts only while the message is really there.
local TAG = '"beatqueue%-lock":"(%x+) (%x+)"'
local SHORT_LIST = 1000

local function read_lock(locks, name)
  local stored = redis.call('HGET', locks, name)
  return stored and cjson.decode(stored)
end

local function tag_of(message)
  local name, nonce = string.match(message, '^{' .. TAG)
  if name then
    return name, nonce
  end
  return string.match(message, '^{"beatqueue":%b{},' .. TAG)
end

-- `place` is {ready, parked, entry} for a message that waits, and {held, marks, token} for a leased one.
local function follow(locks, message, place)
  local name, nonce = tag_of(message)
  local lock = name and read_lock(locks, name)
  if not lock or lock.nonce ~= nonce or lock.lasts == 'period' then
    return
  end
  lock.place = place
  redis.call('HSET', locks, name, cjson.encode(lock))
  -- A list can only be searched for a whole value.
  if place.ready then
    redis.call('HSET', locks, name .. ':message', message)
  else
    redis.call('HDEL', locks, name .. ':message')
  end
end

local function follow_to_lane(locks, message, lane, entry)
  follow(locks, message, {ready = lane.ready, parked = lane.parked, entry = entry})
end

local function is_parked(lock)
  local message = lock.place and lock.place.entry and redis.call('HGET', lock.place.parked, lock.place.entry)
  return message and select(2, tag_of(message)) == lock.nonce
end

-- Searches of long lists are rationed to about 1% of the server's time. Between them, the lock is believed.
local function is_listed(locks, name, list)
  local length = redis.call('LLEN', list)
  if length > SHORT_LIST then
    if tonumber(redis.call('HGET', locks, 'next-search') or 0) > now() then
      return true
    end
    redis.call('HSET', locks, 'next-search', now() + 3 * length)
  end
  return length > 0 and redis.call('LPOS', list, redis.call('HGET', locks, name .. ':message') or '')
end

-- The keys that a record names are only read, and are on the same shard as the lock.
local function counts(locks, reviews, name, lock)
  local place = lock.place
  if lock.lasts == 'period' then
    return tonumber(redis.call('ZSCORE', reviews, name) or 0) > now()
  elseif not place then
    return false
  elseif place.held then
    local started = lock.lasts == 'started' and redis.call('HEXISTS', place.marks, place.token) == 1
    return not started and redis.call('HEXISTS', place.held, place.token) == 1
  end
  return is_parked(lock) or is_listed(locks, name, place.ready)
end

local function remove_lock(locks, reviews, name)
  redis.call('HDEL', locks, name, name .. ':message')
  redis.call('ZREM', reviews, name)
end
