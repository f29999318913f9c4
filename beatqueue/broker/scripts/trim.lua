-- Applies the bounds of a box of dead letters.
-- KEYS     the box's four
-- ARGV[1]  {box, bounds: {age, count, bytes}}
-- Returns  how many letters were dropped
--@include box

local request = cjson.decode(ARGV[1])
return trim(box_at(1, request.box), request.bounds)
