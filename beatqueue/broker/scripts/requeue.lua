-- Puts leased messages back on their lane: at its front, at its back, or among its delayed ones.
-- KEYS     holders, held, marks, due, locks, the lane's four
-- ARGV[1]  {holder, if_expired, lane, to_back, leases: [{token, mark?, stamp?, delay?, id?}]}
-- Returns  how many were moved
--@include lease
--@include delay

local due, locks, lane = KEYS[4], KEYS[5], lane_at(6)
local request = cjson.decode(ARGV[1])
if not may_settle(request) then
  return 0
end

local moved, any_ready = 0, false
for _, lease in ipairs(request.leases) do
  local message = take_lease(lease)
  if message then
    moved = moved + 1
    if lease.delay then
      park(due, locks, lane, request.lane, lease.id, message, lease.stamp, lease.delay)
    else
      message = lease.stamp and restamp(message, lease.stamp) or message
      redis.call(request.to_back and 'LPUSH' or 'RPUSH', lane.ready, message)
      follow_to_lane(locks, message, lane)
      any_ready = true
    end
  end
end
if any_ready then
  wake(lane)
end
return moved
