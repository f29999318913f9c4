-- Notes that the database has the reports up to an id, and keeps only the latest of those.
-- KEYS     reports, their ledger
-- ARGV[1]  {through, most, most_bytes}
--@include reports

local request = cjson.decode(ARGV[1])
local settled = redis.call('HGET', ledger, 'settled') or '0-0'
if #redis.call('XRANGE', stream, '(' .. settled, request.through, 'COUNT', 1) > 0 then
  redis.call('HSET', ledger, 'settled', request.through)
  trim(request.most, request.most_bytes, request.through)
end
