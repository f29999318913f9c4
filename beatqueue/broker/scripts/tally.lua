-- Counts a page of what stock workers hold, by where each message was sent.
-- KEYS     unacked
-- ARGV[1]  {cursor, count}
-- Returns  {next cursor, messages read, their bytes, {"[exchange, routing key]", count}...}

local request = cjson.decode(ARGV[1])
local page = redis.call('HSCAN', KEYS[1], request.cursor, 'COUNT', request.count)

local counts, bytes = {}, 0
for index = 2, #page[2], 2 do
  local entry = page[2][index]
  local route = string.match(string.sub(entry, -600), '}, ?([^,]*, ?"[^"]*"%])$')
  if route then
    counts[route] = (counts[route] or 0) + 1
  end
  bytes = bytes + #entry
end
local found = {}
for route, count in pairs(counts) do
  found[#found + 1] = {'[' .. route, count}
end
return {page[1], #page[2] / 2, bytes, found}
