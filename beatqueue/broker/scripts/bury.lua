-- Turns a leased message into a dead letter. With a `notice`, a worker of its queue then tells Celery.
-- KEYS     holders, held, marks, the box's four, the four of the queue's notices
-- ARGV[1]  {holder, if_expired, token, mark?, box, id, bounds, notice?}
-- ARGV[2]  the letter's cover
-- Returns  how many older letters were dropped, or nothing if the lease had ended
--@include lease
--@include box
--@include lane
--@include stamp

local request = cjson.decode(ARGV[1])
local box, notices, cover = box_at(4, request.box), lane_at(8), ARGV[2]

local message = may_settle(request) and take_lease(request)
if not message then
  return false
end
message = unstamp(message)
redis.call('ZADD', box.index, now(), request.id)
redis.call('HSET', box.letters, request.id, cover, request.id .. ':message', message)
redis.call('HINCRBY', box.bytes, box.name, #cover + #message)
if request.notice then
  redis.call('LPUSH', notices.ready, restamp(message, request.notice))
  wake(notices)
end
return trim(box, request.bounds)
