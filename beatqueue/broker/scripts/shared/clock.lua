-- The server's time in microseconds, read once per script. Every stored time is in this unit.
local current_time
local function now()
  if not current_time then
    local time = redis.call('TIME')
    current_time = time[1] * 1000000 + time[2]
  end
  return current_time
end
