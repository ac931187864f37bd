-- What all who look at a key's line have in common.

-- How long a waiter keeps its place.
local PLACE, PLACE_TEXT = 1000, '1000'
-- Terms start with the mode, which is all that a waiter keeps of them: 0 for writing, this for reading, or
-- else the count of permits.
local READ, WRITE_TERMS, SHORTEST = 65535, '\0\0', 31

-- The name of a client's channel on this node, from the mark's or the gate's.
local function channel_of(helper, client)
  return helper:match('^(.*lock:)mark') .. 'wake:' .. client .. (node == 0 and '' or (':%d'):format(node))
end
