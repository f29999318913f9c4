-- Ends the wait of delayed messages, and puts them at the front of their lane.
-- KEYS     due, the lane's four
-- ARGV[1]  {lane, entries, stamp}
-- Returns  how many were there
--@include delay

local due, lane = KEYS[1], lane_at(2)
local request = cjson.decode(ARGV[1])

local moved = 0
for _, entry in ipairs(request.entries) do
  local message = unpark(lane, entry)
  if message then
    redis.call('RPUSH', lane.ready, restamp(message, request.stamp))
    moved = moved + 1
  end
end
if moved > 0 then
  wake(lane)
  update_due(due, lane, request.lane)
end
return moved
