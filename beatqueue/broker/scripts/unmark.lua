-- Withdraws the marks of messages that did not start after all.
-- KEYS     marks
-- ARGV[1]  {token: the mark to withdraw}. A mark that was renewed since then stays.

for token, mark in pairs(cjson.decode(ARGV[1])) do
  if redis.call('HGET', KEYS[1], token) == mark then
    redis.call('HDEL', KEYS[1], token)
  end
end
