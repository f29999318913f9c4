-- The oldest reports that the database does not have yet.
-- KEYS     reports, their ledger
-- ARGV[1]  {count}
-- Returns  entries, as XRANGE does

local settled = redis.call('HGET', KEYS[2], 'settled') or '0-0'
return redis.call('XRANGE', KEYS[1], '(' .. settled, '+', 'COUNT', cjson.decode(ARGV[1]).count)
