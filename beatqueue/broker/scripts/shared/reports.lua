-- KEYS[1] is the stream. KEYS[2] holds its size in bytes, and the id of the last report that was stored.
local stream, ledger = KEYS[1], KEYS[2]

-- Drops the oldest reports, up to the id `through`, until the stream is within both bounds.
local function trim(most, most_bytes, through)
  local excess = redis.call('XLEN', stream) - most
  local bytes = tonumber(redis.call('HGET', ledger, 'bytes') or 0)
  while excess > 0 or bytes > most_bytes do
    local oldest = redis.call('XRANGE', stream, '-', through, 'COUNT', math.min(math.max(excess, 1), 100))
    if #oldest == 0 then
      break
    end
    for _, entry in ipairs(oldest) do
      bytes = bytes - #entry[2][2]
    end
    excess = excess - #oldest
    redis.call('XTRIM', stream, 'MAXLEN', redis.call('XLEN', stream) - #oldest)
  end
  redis.call('HSET', ledger, 'bytes', redis.call('XLEN', stream) > 0 and bytes or 0)
end
