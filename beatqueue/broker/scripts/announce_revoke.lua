-- Tells the consumers of another shard that there is a revoke to read.
-- KEYS     control
-- ARGV[1]  its time

if tonumber(redis.call('HGET', KEYS[1], 'revoked') or 0) < tonumber(ARGV[1]) then
  redis.call('HSET', KEYS[1], 'revoked', ARGV[1])
end
