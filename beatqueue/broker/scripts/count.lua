-- Adds to the counts of ended tasks: for all time, and for one minute of a ring that holds a day.
-- KEYS     counts, the minute's counts
-- ARGV[1]  {minute, counts: {field: number}}

local request = cjson.decode(ARGV[1])
if tonumber(redis.call('HGET', KEYS[2], 'minute')) ~= request.minute then
  redis.call('UNLINK', KEYS[2])
  redis.call('HSET', KEYS[2], 'minute', request.minute)
end
for field, number in pairs(request.counts) do
  redis.call('HINCRBY', KEYS[1], field, number)
  redis.call('HINCRBY', KEYS[2], field, number)
end
