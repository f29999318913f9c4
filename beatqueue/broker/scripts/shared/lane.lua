local function lane_at(index)
  return {ready = KEYS[index], wake = KEYS[index + 1], delayed = KEYS[index + 2], parked = KEYS[index + 3]}
end

-- Wakes one idle consumer. If it leaves messages behind, it wakes the next.
local function wake(lane)
  redis.call('ZADD', lane.wake, 0, '')
end
