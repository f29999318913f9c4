-- Ends leases for good, outside of a fetch.
-- KEYS     holders, held, marks
-- ARGV[1]  tokens
-- Returns  how many were held

local tokens = cjson.decode(ARGV[1])
redis.call('HDEL', KEYS[3], unpack(tokens))
return redis.call('HDEL', KEYS[2], unpack(tokens))
