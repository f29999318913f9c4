-- Ends the wait of delayed messages, and puts them at the front of their lane.
-- KEYS     due, locks, the lane's four
-- ARGV[1]  {lane, entries, stamp, revoked}
-- Returns  how many were there
--@include delay

local due, locks, lane = KEYS[1], KEYS[2], lane_at(3)
local request = cjson.decode(ARGV[1])

local moved = 0
for _, entry in ipairs(request.entries) do
  local message = unpark(lane, entry)
  if message then
    message = restamp(message, request.stamp)
    redis.call('RPUSH', lane.ready, message)
    -- One that is revoked will not run, so its lock lapses.
    if not request.revoked then
      follow_to_lane(locks, message, lane)
    end
    moved = moved + 1
  end
end
if moved > 0 then
  wake(lane)
  update_due(due, lane, request.lane)
end
return moved
