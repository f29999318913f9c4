--@include clock

local function box_at(index, name)
  return {name = name, index = KEYS[index], letters = KEYS[index + 1], bytes = KEYS[index + 2], trimmed = KEYS[index + 3]}
end

local function remove_letter(box, id)
  if redis.call('ZREM', box.index, id) == 0 then
    return false
  end
  local size = redis.call('HSTRLEN', box.letters, id) + redis.call('HSTRLEN', box.letters, id .. ':message')
  redis.call('HDEL', box.letters, id, id .. ':message')
  redis.call('HINCRBY', box.bytes, box.name, -size)
  if redis.call('EXISTS', box.index) == 0 then
    redis.call('HDEL', box.bytes, box.name)
  end
  return true
end

-- Drops the oldest letters, 500 at most, while the box is out of bounds. Size alone never empties it.
local function trim(box, bounds)
  local dropped = 0
  while dropped < 500 do
    local oldest = redis.call('ZRANGE', box.index, 0, 0, 'WITHSCORES')
    if not oldest[1] then
      break
    end
    local count = redis.call('ZCARD', box.index)
    local too_old = tonumber(oldest[2]) < now() - bounds.age
    local too_large = count > 1 and tonumber(redis.call('HGET', box.bytes, box.name) or 0) > bounds.bytes
    if not (too_old or too_large or count > bounds.count) then
      break
    end
    remove_letter(box, oldest[1])
    dropped = dropped + 1
  end
  if dropped > 0 then
    redis.call('HINCRBY', box.trimmed, box.name, dropped)
  end
  return dropped
end
