-- What each request does to a key's claims, and who is served next.

local top = sequence

-- Puts the claim with this field in a state, as of now and on these terms.
local function restate(lock, field, state, terms)
  local mode, lease, keep = unpack_bytes(TERMS, terms)
  local ends = now + (state == WAITING and PLACE or state == KEPT and keep or math.max(lease, keep))
  local claim = lock[field]
  if claim then
    claim.state, claim.ends, claim.terms = state, ends, terms
  else
    claim = { field = field, state = state, ends = ends, sequence = 0, permit = 0, mode = mode, terms = terms }
    lock[#lock + 1], lock[field] = claim, claim
  end
  return claim
end

local function state_of(lock, field)
  return lock[field] and lock[field].state or ENDED
end

local function is_in_use_with(lock, mode)
  for c = 1, #lock do
    if lock[c].mode == mode and lock[c].state ~= ENDED then
      return true
    end
  end
end

local function release(lock, field, terms)
  local claim = lock[field]
  lock.changed = true
  if claim then
    local keep = terms and select(3, unpack_bytes(TERMS, terms)) or 0
    if keep > 0 and (claim.state == HELD or claim.state == KEPT) then
      restate(lock, field, KEPT, terms).since = claim.value and since_of(claim)
    else
      claim.state = ENDED
    end
  end
end

-- Returns whether the claim now holds or waits. For Redlock, `rank` is the low bits of the time that it
-- waits from, and `wish` the permit that it would like, or `insists` on.
local function acquire(lock, position, field, terms, rank, wish, insists)
  local state, mode = state_of(lock, field), unpack_bytes('>I2', terms)
  if state == REVOKED or state == KEPT or state == ENDED and is_spent(field) then
    return answer(position, state == REVOKED and 'R' or 'X')
  elseif state == HELD then
    local claim = restate(lock, field, HELD, terms)
    claim.since = claim.value and since_of(claim)
    return true
  elseif mode % READ ~= 0 then
    if lock.permits and lock.permits ~= mode and is_in_use_with(lock, lock.permits) then
      return answer(position, 'C', lock.permits)
    end
    lock.permits = mode
  end
  local claim = restate(lock, field, WAITING, terms)
  if rank then
    claim.sequence = now + (rank - now + 2 ^ 31) % 2 ^ 32 - 2 ^ 31
    claim.wish, claim.insists = wish, insists == 1
  elseif state == ENDED then
    lock.place = lock.place + 1
    claim.sequence = lock.place
  end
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
  local order, permit, held_for, rest = unpack_bytes('>I8I2I6', body)
  local terms, state = body:sub(rest), state_of(lock, field)
  if state == REVOKED then
    -- The one that was revoked may have handed the grant on.
    local revoked = terms_of(lock[field]):byte(OFFSET_AT) - ALONE
    if revoked < 0 or revoked >= terms:byte(OFFSET_AT) then
      return answer(position, 'R')
    end
  elseif state ~= HELD then
    local may_reassert = state ~= KEPT and now < reassert_until and not is_spent(field)
    if not (may_reassert and make_room(lock, unpack_bytes('>I2', terms), order, permit)) then
      return answer(position, 'X')
    end
  elseif permit ~= lock[field].permit and not make_room(lock, lock[field].mode, 0, permit) then
    -- Redlock moves a claim to the permit that it has on other servers, if that is free here.
    return answer(position, 'X')
  end
  local claim = restate(lock, field, HELD, terms)
  claim.sequence, claim.permit, claim.since = order, permit, now - held_for
  -- Redlock renews with a sequence that another server drew, and this one must not go below it again.
  top = top and math.max(top, order)
end

local function by_place(one, other)
  return one.sequence < other.sequence or one.sequence == other.sequence and one.field < other.field
end

-- Goes down the line for as long as it goes with the holders. A waiter that has asked in this batch gets
-- the key. Any other is told to ask, and its turn is kept for it until its place lapses.
local function serve(lock)
  local line, holders, mode, in_use, order = {}, 0, nil, {}, (sequence or 0) - 1
  for c = 1, #lock do
    local claim = lock[c]
    if claim.state == WAITING then
      line[#line + 1] = claim
    elseif claim.state ~= ENDED then
      holders, mode, in_use[claim.permit] = holders + 1, claim.mode, true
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
    if claim.insists and in_use[claim.wish] then
      claim.state = ENDED
    elseif holders > 0 and (claim.mode ~= mode or holders >= mode) then
      break
    else
      holders, mode = holders + 1, claim.mode
    end
    if claim.state == WAITING and claim.terms then
      if mode % READ ~= 0 then
        permit = claim.wish or permit
        while in_use[permit] do
          permit = (permit + 1) % mode
        end
      end
      order, in_use[permit] = order + 1, true
      top = order > top and order or top
      restate(lock, claim.field, HELD, claim.terms)
      claim.sequence, claim.permit = order, permit
    elseif not claim.terms and lock.changed then
      push(claim.field)
    end
  end
end
