--@include clock

-- Stock producers set no marker, so idle consumers poll. In a fleet larger than this, one of them
-- keeps the watch over each queue, and the others poll rarely.
local SMALL_FLEET = 8
local WATCH_LASTS = 1500000

-- Takes the watches that are vacant, or gives up its own once it has work. The marker of queue N is
-- KEYS[markers + N]. Returns whether the consumer is idle, and others watch all of its queues.
local function share_watch(control, holder, is_idle, queues, watches, markers)
  local is_covered = is_idle
  for index, queue in ipairs(queues) do
    local ends, watcher = string.match(watches[index] or '0 ', '(%d+) (.*)')
    local left = ends - now()
    if watcher == holder and not is_idle then
      redis.call('HDEL', control, 'watch:' .. queue)
      redis.call('ZADD', KEYS[markers + index], 0, '')
    elseif is_idle and (watcher == holder or left <= 0) then
      is_covered = false
      if left < WATCH_LASTS / 2 then
        redis.call('HSET', control, 'watch:' .. queue, string.format('%d %s', now() + WATCH_LASTS, holder))
      end
    end
  end
  return is_covered
end
