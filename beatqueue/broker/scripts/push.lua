-- Queues one message that has no delay, slot or lock, unless the server has seen this send before.
-- KEYS  senders, the lane's ready list, its wake marker
-- ARGV  the send's number, its sender, the message, and "1" for a sender's first send
--@include sender

if is_new_send(KEYS[1], ARGV[2], ARGV[1], ARGV[4] == '1') then
  local pushed = redis.pcall('LPUSH', KEYS[2], ARGV[3])
  if type(pushed) == 'table' then
    -- The key has the wrong type. A repeat of this send must fail as well.
    redis.call('ZREM', KEYS[1], ARGV[2])
    return pushed
  end
  redis.call('ZADD', KEYS[3], '0', '')
end
