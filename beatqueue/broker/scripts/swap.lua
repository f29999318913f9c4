-- Replaces a ready message where it stands.
-- KEYS     the list
-- ARGV[1]  {index}: where it was last seen
-- ARGV[2]  the message
-- ARGV[3]  its replacement
-- Returns  1 if it was still there

local index = cjson.decode(ARGV[1]).index
if redis.call('LINDEX', KEYS[1], index) ~= ARGV[2] then
  index = redis.call('LPOS', KEYS[1], ARGV[2])
end
if not index then
  return 0
end
redis.call('LSET', KEYS[1], index, ARGV[3])
return 1
