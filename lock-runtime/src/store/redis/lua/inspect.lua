-- Returns the time, the node, and for each of KEYS and then the rest of ARGV its time to live and its claims.
-- Another library's key has no claims, and is never read in full: it may be anything.

local found = {}

local function look_at(key)
  local ttl, sample = try('PTTL', key), try('HRANDFIELD', key, 1, 'WITHVALUES')
  local ours = sample[2] and sample[2]:sub(1, 2) == FLAG_VALUE
  -- A key that has moved to another node of a Cluster counts as missing.
  found[#found + 1] = { type(ttl) == 'number' and ttl or -2, ours and call('HVALS', key) or {} }
end

for _, key in ipairs(KEYS) do
  look_at(key)
end
for a = 3, #ARGV do
  look_at(ARGV[a])
end
return { now, node, found }
