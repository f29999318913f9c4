-- Consumers look this far ahead each time they poll, so only nearer messages need to wake one.
local HORIZON = 200000
