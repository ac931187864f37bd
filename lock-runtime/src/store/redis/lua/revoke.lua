-- Revokes the holders of KEYS[1], or only those whose sequence is ARGV[2], and returns how many.

local fields = try('HGETALL', KEYS[1])
if fields.err and not fields.err:find('WRONGTYPE', 1, true) then
  return fields
end
local lock, wanted, revoked = load(KEYS[1], fields), tonumber(ARGV[2]), 0
if not lock or not lock[1] then
  return 0
end

for _, claim in ipairs(lock) do
  if claim.state ~= ENDED and claim.state ~= WAITING and (wanted or claim.sequence) == claim.sequence then
    revoked = revoked + 1
    if claim.state == OFFERED then
      claim.stamp = end_of(claim) - claim.lease
    end
    local over = claim.state == KEPT or claim.stamp + claim.lease < now
    claim.state, claim.dirty = over and ENDED or REVOKED, true
    push(claim, ASK)
  end
end
for _, claim in ipairs(lock) do
  if claim.state == WAITING and revoked > 0 then
    push(claim, ASK)
  end
end

call('HDEL', lock.key, '') -- A server that is out of memory lets a script go on once it has written.
save(lock)
publish()
return revoked
