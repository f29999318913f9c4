-- Counts the messages of lanes, and outlines those that have waited longest.
-- KEYS     four for each lane
-- Returns  {ready, delayed, outlines...} for each lane. `ready` is -1 if its key is not a list.
--@include lane
--@include outline

local measures = {}
for index = 1, #KEYS, 4 do
  local lane = lane_at(index)
  local ready = redis.pcall('LLEN', lane.ready)
  ready = type(ready) == 'number' and ready or -1
  local measure = {ready, redis.call('ZCARD', lane.delayed)}
  -- Messages that fell due jump the queue, so the oldest may be some way behind them.
  local place = 1
  while place <= ready do
    local message = redis.call('LINDEX', lane.ready, -place)
    measure[#measure + 1] = outline(message)
    if place == ready or not string.find(message, '^{"beatqueue":{"[de]') then
      break
    end
    place = math.min(2 * place, ready)
  end
  measures[#measures + 1] = measure
end
return measures
