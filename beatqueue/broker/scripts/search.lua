-- Looks for a task id in one page of a list or a hash of messages.
-- KEYS     the list or hash
-- ARGV[1]  {is_list, cursor, count, spellings: the ways that JSON writes the id}
-- Returns  {next cursor, messages read, their bytes, {field, outline}...}. The last cursor is '0'.
--@include outline

local request = cjson.decode(ARGV[1])

local function has_id(message)
  for _, id in ipairs(request.spellings) do
    local at = string.find(message, id, 1, true)
    while at do
      local before = string.sub(message, math.max(at - 24, 1), at - 1)
      if string.find(before, '"id"%s*:%s*"$') or string.find(before, '"correlation_id"%s*:%s*"$') then
        return true
      end
      at = string.find(message, id, at + 1, true)
    end
  end
end

local cursor, page, step
if request.is_list then
  -- From the left, where a push can only make a message come twice, and a pop shifts nothing.
  page, step = redis.call('LRANGE', KEYS[1], request.cursor, request.cursor + request.count - 1), 1
  cursor = #page < request.count and '0' or string.format('%d', request.cursor + #page)
else
  cursor, page = unpack(redis.call('HSCAN', KEYS[1], request.cursor, 'COUNT', request.count))
  step = 2
end

local found, bytes = {}, 0
for index = step, #page, step do
  bytes = bytes + #page[index]
  if has_id(page[index]) then
    found[#found + 1] = {request.is_list and '' or page[index - 1], outline(page[index])}
  end
end
return {cursor, #page / step, bytes, found}
