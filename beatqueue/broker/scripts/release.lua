-- Ends the wait of delayed messages, and puts a new message for each at the front of their lane.
-- KEYS     due, locks, the lane's four
-- ARGV[1]  {lane, stamp, revoked, entries: [[entry, SHA-1 of the message that it should hold]]}
-- ARGV[2+] the new message of each entry
-- Returns  how many were there
--@include delay

local due, locks, lane = KEYS[1], KEYS[2], lane_at(3)
local request = cjson.decode(ARGV[1])

local released = 0
for index = #request.entries, 1, -1 do
  local entry, digest = unpack(request.entries[index])
  local old = redis.call('HGET', lane.parked, entry)
  if old and redis.sha1hex(old) == digest then
    unpark(lane, entry)
    local message = restamp(ARGV[index + 1], request.stamp)
    redis.call('RPUSH', lane.ready, message)
    -- One that is revoked will not run, so its lock lapses.
    if not request.revoked then
      follow_to_lane(locks, message, lane)
    end
    released = released + 1
  end
end
if released > 0 then
  wake(lane)
  update_due(due, lane, request.lane)
end
return released
