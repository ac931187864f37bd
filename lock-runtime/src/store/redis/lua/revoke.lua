-- Revokes the holders of KEYS[1] whose sequences are from ARGV[3] to ARGV[4], and returns how many.
-- Given ARGV[5], it is only for the holder that has come so far into its grant's tokens.

local fields = try('HGETALL', KEYS[1])
if fields.err and not fields.err:find('WRONGTYPE', 1, true) then
  return fields
end
local low, high, only = tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
local lock, revoked, clients = load(KEYS[1], fields), 0, {}
if not lock or not lock[1] then
  return 0
end

for _, claim in ipairs(lock) do
  clients[claim.field:sub(1, 32)] = true
  local terms, holds = terms_of(claim), claim.state ~= ENDED and claim.state ~= WAITING
  local offset = holds and low <= claim.sequence and claim.sequence <= high and terms:byte(OFFSET_AT)
  if offset and (not only or only == offset % ALONE) then
    revoked = revoked + 1
    offset = not only and offset % ALONE or claim.state == HELD and offset + ALONE or offset
    claim.terms = terms:sub(1, OFFSET_AT - 1) .. string.char(offset) .. terms:sub(OFFSET_AT + 1)
    claim.since = since_of(claim)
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
