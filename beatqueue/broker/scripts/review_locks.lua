-- Removes the records of locks that no longer count.
-- KEYS     locks, lock reviews
-- Returns  how many it looked at
--@include lock

local locks, reviews = KEYS[1], KEYS[2]
local AGAIN_AFTER = 60000000

local names = redis.call('ZRANGE', reviews, '-inf', now(), 'BYSCORE', 'LIMIT', 0, 200)
for _, name in ipairs(names) do
  local lock = read_lock(locks, name)
  if lock and counts(locks, reviews, name, lock) then
    redis.call('ZADD', reviews, now() + AGAIN_AFTER, name)
  else
    remove_lock(locks, reviews, name)
  end
end
if redis.call('EXISTS', reviews) == 0 then
  redis.call('DEL', locks)
end
return #names
