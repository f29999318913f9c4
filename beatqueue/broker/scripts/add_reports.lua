-- Appends reports of scheduled runs, and drops the oldest if there are too many.
-- KEYS     reports, their ledger
-- ARGV[1]  {most, most_bytes}
-- ARGV[2+] the reports
--@include reports

local request = cjson.decode(ARGV[1])
local bytes = 0
for index = 2, #ARGV do
  redis.call('XADD', stream, '*', 'report', ARGV[index])
  bytes = bytes + #ARGV[index]
end
redis.call('HINCRBY', ledger, 'bytes', bytes)
trim(request.most, request.most_bytes, '+')
