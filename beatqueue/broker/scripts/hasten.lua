-- Ends the wait of delayed messages, and puts them at the front of a lane of their queue.
-- KEYS     due, locks, their lane's four, the four of the lane that they go to
-- ARGV[1]  {lane, entries, stamp}
-- Returns  how many were there
--@include delay

local due, locks, lane, target = KEYS[1], KEYS[2], lane_at(3), lane_at(7)
local request = cjson.decode(ARGV[1])

local moved = 0
for _, entry in ipairs(request.entries) do
  local message = unpark(lane, entry)
  if message then
    message = restamp(message, request.stamp)
    redis.call('RPUSH', target.ready, message)
    -- One that goes to the notices will not run, so its lock lapses.
    if target.ready == lane.ready then
      follow_to_lane(locks, message, lane)
    end
    moved = moved + 1
  end
end
if moved > 0 then
  wake(target)
  update_due(due, lane, request.lane)
end
return moved
