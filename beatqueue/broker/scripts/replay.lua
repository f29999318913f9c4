-- Ends dead letters, and queues a new message for each. A notice that still waits is withdrawn.
-- KEYS     the box's four, the lane's four, the queue's notices
-- ARGV[1]  {box, ids, notice}
-- ARGV[2+] the new message of each id
-- Returns  how many were there
--@include box
--@include lane
--@include stamp

local request = cjson.decode(ARGV[1])
local box, lane, notices = box_at(1, request.box), lane_at(5), KEYS[9]

local replayed = 0
for index, id in ipairs(request.ids) do
  local old = redis.call('HGET', box.letters, id .. ':message')
  if old and remove_letter(box, id) then
    redis.call('LREM', notices, -1, restamp(old, request.notice))
    redis.call('LPUSH', lane.ready, ARGV[index + 1])
    replayed = replayed + 1
  end
end
if replayed > 0 then
  wake(lane)
end
return replayed
