-- Makes a write that means nothing, for WAIT to wait on.
-- KEYS     control

redis.call('HSET', KEYS[1], 'touched', 1)
