-- Removes dead letters. With `notice`, the notices that still wait on the lane are withdrawn.
-- KEYS     the box's four, the lane's four
-- ARGV[1]  {box, ids, notice?}
-- Returns  how many were there
--@include box
--@include lane
--@include stamp

local request = cjson.decode(ARGV[1])
local box, lane = box_at(1, request.box), lane_at(5)

local removed = 0
for _, id in ipairs(request.ids) do
  local message = redis.call('HGET', box.letters, id .. ':message')
  if message and request.notice then
    redis.call('LREM', lane.ready, 1, restamp(message, request.notice))
  end
  if remove_letter(box, id) then
    removed = removed + 1
  end
end
return removed
