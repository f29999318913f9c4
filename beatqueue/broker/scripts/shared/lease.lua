--@include clock

local holders, held, marks = KEYS[1], KEYS[2], KEYS[3]

-- A reaper sets `if_expired`: it must let go as soon as the holder turns out to be alive.
local function may_settle(request)
  return not request.if_expired or tonumber(redis.call('ZSCORE', holders, request.holder) or 0) < now()
end

-- Ends a lease and returns its message, or nothing if it has ended already. Anyone but the
-- holder gives the `mark` on which it based its decision, which is '' for none.
local function take_lease(lease)
  if lease.mark and lease.mark ~= (redis.call('HGET', marks, lease.token) or '') then
    return false
  end
  local message = redis.call('HGET', held, lease.token)
  redis.call('HDEL', held, lease.token)
  redis.call('HDEL', marks, lease.token)
  return message
end
