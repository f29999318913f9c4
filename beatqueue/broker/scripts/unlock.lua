-- Frees a lock that a task is done with.
-- KEYS     locks, lock reviews
-- ARGV[1]  {name, owner}
-- Returns  1 if the task has or had it
--@include lock

local request = cjson.decode(ARGV[1])
local lock = read_lock(KEYS[1], request.name)
-- If its message waits, the lock has passed to a retry.
if lock and lock.owner == request.owner and lock.place and lock.place.held then
  remove_lock(KEYS[1], KEYS[2], request.name)
end
return lock and lock.owner == request.owner
