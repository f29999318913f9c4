-- Removes a queue or a binding that has gone unused for its x-expires.
-- KEYS     expiring, then the set that holds the binding, or the keys of the queue
-- ARGV[1]  {entry, member?}
--@include clock

local request = cjson.decode(ARGV[1])
local deadline = tonumber(redis.call('ZSCORE', KEYS[1], request.entry))
if deadline and deadline <= now() then
  redis.call('ZREM', KEYS[1], request.entry)
  if request.member then
    redis.call('SREM', KEYS[2], request.member)
  else
    redis.call('UNLINK', unpack(KEYS, 2))
  end
end
