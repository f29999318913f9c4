local SENDERS_REMEMBERED = 10000

-- Records a send. Returns false for one that the server has seen before, whose reply was lost.
local function is_new_send(senders, sender, number, is_senders_first)
  if is_senders_first then
    redis.call('ZREMRANGEBYRANK', senders, 0, -SENDERS_REMEMBERED)
  end
  return redis.call('ZADD', senders, 'GT', 'CH', number, sender) == 1
end
