-- The stamp is spliced in as text: cjson would alter empty arrays and large integers.
local STAMP = '^{"beatqueue": ?%b{}, ?'

local function unstamp(message)
  local _, last = string.find(message, STAMP)
  return last and '{' .. string.sub(message, last + 1) or message
end

local function restamp(message, stamp)
  local _, last = string.find(message, STAMP)
  if not last then
    _, last = string.find(message, '^%s*{')
  end
  return last and '{"beatqueue":' .. stamp .. ',' .. string.sub(message, last + 1) or message
end
