-- Reads many hashes in one round trip.
-- KEYS     the hashes
-- Returns  the fields and values of each

local all = {}
for index, key in ipairs(KEYS) do
  all[index] = redis.call('HGETALL', key)
end
return all
