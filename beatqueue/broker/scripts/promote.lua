-- Moves a lane's due messages to its list: ahead of any backlog, and in the order they fell due.
-- KEYS     due, the lane's four
-- ARGV[1]  {lane, all}. With `all`, messages that are not due yet go too, behind the backlog.
-- Returns  how many were moved
--@include delay

local due, lane = KEYS[1], lane_at(2)
local request = cjson.decode(ARGV[1])
local MOST, MOST_BYTES, RETRY_AFTER = 1000, 16 * 1024 * 1024, 20000

local function was_promoted(index)
  local message = redis.call('LINDEX', lane.ready, index)
  return message and string.find(message, '^{"beatqueue":{"due"')
end

local to_back = request.all or was_promoted(-1)
if to_back and not request.all and not was_promoted(0) then
  -- Earlier ones are still at the front, and a backlog is behind them. Wait for them to go.
  update_due(due, lane, request.lane, now() + RETRY_AFTER)
  return 0
end

local messages, bytes = {}, 0
local latest = request.all and '+inf' or now()
for _, entry in ipairs(redis.call('ZRANGE', lane.delayed, '-inf', latest, 'BYSCORE', 'LIMIT', 0, MOST)) do
  local message = unpark(lane, entry)
  if message then
    messages[#messages + 1] = request.all and unstamp(message) or message
    bytes = bytes + #message
  end
  if bytes > MOST_BYTES then
    break
  end
end
if messages[1] then
  if to_back then
    redis.call('LPUSH', lane.ready, unpack(messages))
  else
    for index = #messages, 1, -1 do
      redis.call('RPUSH', lane.ready, messages[index])
    end
  end
  wake(lane)
end
update_due(due, lane, request.lane)
return #messages
