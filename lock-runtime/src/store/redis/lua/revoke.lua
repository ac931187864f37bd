-- Revokes the holders of KEYS[1] whose sequences are from ARGV[3] to ARGV[4], and returns how many.

local fields = try('HGETALL', KEYS[1])
if fields.err and not fields.err:find('WRONGTYPE', 1, true) then
  return fields
end
local lock, low, high, revoked, clients = load(KEYS[1], fields), tonumber(ARGV[3]), tonumber(ARGV[4]), 0, {}
if not lock or not lock[1] then
  return 0
end

for _, claim in ipairs(lock) do
  clients[claim.field:sub(1, 32)] = true
  if claim.state ~= ENDED and claim.state ~= WAITING and low <= claim.sequence and claim.sequence <= high then
    revoked = revoked + 1
    claim.terms, claim.since = claim.value:sub(SHORTEST - 1), since_of(claim)
    if claim.state == HELD then
      -- It ends with its lease, whatever is left of `min_hold`.
      local _, lease, keep = unpack_bytes(TERMS, claim.terms)
      claim.ends = claim.ends - math.max(keep - lease, 0)
    end
    claim.state = (claim.state == KEPT or claim.ends < now) and ENDED or REVOKED
  end
end

if revoked > 0 then
  call('HDEL', lock.key, '') -- A server that is out of memory lets a script go on once it has written.
  save(lock)
  for client in pairs(clients) do
    try('PUBLISH', channel_of(mark, client), '!' .. lock.key)
  end
end
return revoked
