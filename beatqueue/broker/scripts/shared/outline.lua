-- A message without its body, if that is large. Base64 holds no quote, so the next one ends it.
local function outline(message)
  if #message < 4096 or not string.find(message, '"base64"', 1, true) then
    return message
  end
  local _, opening = string.find(message, '"body": ?"')
  local closing = opening and string.find(message, '"', opening + 1, true)
  return closing and string.sub(message, 1, opening) .. string.sub(message, closing) or message
end
