-- What each request does to a key's claims, and who is served next.

local ACQUIRE, RENEW, RELEASE, RELEASE_IN_DOUBT = 1, 2, 3, 4
local SPENT_FOR = 11000
local answers, top = { pack(REPLY, number, sequence or 0) }, sequence or 0

local function answer(position, code, value, permit, text)
  answers[#answers + 1] = pack(ANSWER, position, code, value or 0, permit or 0, text or '')
end

local function is_spent(field)
  return type(try('ZSCORE', spent, field)) == 'string'
end

local function spend(field)
  try('ZREMRANGEBYSCORE', spent, 0, now)
  try('ZADD', spent, now + SPENT_FOR, field)
  try('PEXPIRE', spent, SPENT_FOR)
end

-- The claim with this field, as of now and on these terms. A new one is in the state ENDED.
local function restate(lock, field, terms)
  local mode, lease, keep, attempt = struct.unpack(TERMS, terms)
  local claim = lock[field]
  if claim then
    claim.stamp, claim.lease, claim.keep, claim.attempt, claim.terms, claim.dirty =
      now, lease, keep, attempt, terms, true
    return claim
  end
  claim = {
    field = field, value = false, state = ENDED, stamp = now, since = now, sequence = 0,
    permit = 0, mode = mode, lease = lease, keep = keep, attempt = attempt, terms = terms, dirty = true,
  }
  lock[#lock + 1], lock[field] = claim, claim
  return claim
end

local function state_of(lock, field)
  return lock[field] and lock[field].state or ENDED
end

local function release(lock, field, terms)
  local claim = lock[field]
  lock.changed = true
  if claim then
    local keep = terms and select(3, struct.unpack(TERMS, terms)) or 0
    if keep > 0 and (claim.state == HELD or claim.state == KEPT) then
      restate(lock, field, terms).state = KEPT
    else
      claim.state = ENDED
    end
  end
end

local function is_in_use_with(lock, mode)
  for c = 1, #lock do
    if lock[c].mode == mode and lock[c].state ~= ENDED then
      return true
    end
  end
end

-- Returns whether the claim now holds or waits.
local function acquire(lock, position, field, terms)
  local state = state_of(lock, field)
  if state == REVOKED or state == KEPT or state == ENDED and is_spent(field) then
    return answer(position, state == REVOKED and 'R' or 'X')
  end
  local claim = restate(lock, field, terms)
  if state == OFFERED then
    claim.state = HELD
  elseif state == ENDED then
    if claim.mode % READ ~= 0 then
      if lock.permits and lock.permits ~= claim.mode and is_in_use_with(lock, lock.permits) then
        return answer(position, 'C', lock.permits)
      end
      lock.permits = claim.mode
    end
    lock.place = lock.place + 1
    claim.state, claim.sequence = WAITING, lock.place
  end
  if ranked == 1 and claim.state == WAITING then
    -- The time nearest to now that has these low bits.
    claim.sequence = now + (claim.attempt - now + 2 ^ 31) % 2 ^ 32 - 2 ^ 31
  end
  claim.asked = true
  return true
end

-- A holder that has survived a loss of data takes its place again. What an older snapshot has in its way
-- was over before it got the key, as their sequences show.
local function make_room(lock, mode, order, permit)
  if mode == READ and lock.room_for == READ then
    return true
  end
  local earlier = {}
  for c = 1, #lock do
    local other = lock[c]
    local holds = other.state ~= ENDED and other.state ~= WAITING
    if holds and (other.mode ~= mode or mode ~= READ and other.permit == permit) then
      if other.sequence >= order then
        return false
      end
      earlier[#earlier + 1] = other
    end
  end
  for _, other in ipairs(earlier) do
    other.state = ENDED
  end
  lock.room_for = mode
  return true
end

local function renew(lock, position, field, body)
  local order, permit, held_for, rest = struct.unpack('>I8I2I6', body)
  local terms, state = body:sub(rest), state_of(lock, field)
  if state == REVOKED then
    return answer(position, 'R')
  elseif state ~= HELD and state ~= OFFERED then
    local may_reassert = state ~= KEPT and now < reassert_until and not is_spent(field)
    if not (may_reassert and make_room(lock, struct.unpack(TERMS, terms), order, permit)) then
      return answer(position, 'X')
    end
  elseif permit ~= lock[field].permit and not make_room(lock, lock[field].mode, 0, permit) then
    -- Redlock moves a claim to the permit that it has on other servers, if that is free here.
    return answer(position, 'X')
  end
  local claim = restate(lock, field, terms)
  claim.state, claim.sequence, claim.permit, claim.since = HELD, order, permit, now - held_for
end

local function by_place(one, other)
  return one.sequence < other.sequence or one.sequence == other.sequence and one.field < other.field
end

-- Grants the key to the head of the line for as long as it goes with the holders.
local function serve(lock)
  local line, holders, mode, taken, order = {}, 0, nil, {}, sequence - 1
  for c = 1, #lock do
    local claim = lock[c]
    if claim.state == WAITING then
      line[#line + 1] = claim
    elseif claim.state ~= ENDED then
      holders, mode, taken[claim.permit] = holders + 1, claim.mode, true
      order = claim.sequence > order and claim.sequence or order
    end
  end
  if mode == 0 then
    return
  elseif line[2] then
    table.sort(line, by_place)
  end
  local permit = 0
  for c = 1, #line do
    local claim = line[c]
    if holders > 0 and (claim.mode ~= mode or holders >= mode) then
      break
    end
    holders, mode, order = holders + 1, claim.mode, order + 1
    while mode % READ ~= 0 and taken[permit] do
      permit = permit + 1
    end
    taken[permit], top = true, order > top and order or top
    claim.sequence, claim.permit, claim.since, claim.dirty = order, permit, now, true
    if claim.asked then
      claim.state = HELD
    else
      -- An offer ends when the place would have, so dead waiters all lapse together.
      claim.state, claim.stamp = OFFERED, math.min(claim.stamp, now + claim.lease - PLACE)
      push(claim, (replicated == 1 or claim.keep > 0) and ASK or OFFER)
    end
  end
end
