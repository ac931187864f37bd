-- One key's claims: reading them, and writing back those that changed. It needs `now` and `node`.

local ENDED = 0
-- Mode, lease, keep.
local TERMS = '>I2I4I6'
-- Where the terms tell which of the grant's tokens is in use, and what is added there if only that holder is revoked.
local OFFSET_AT, ALONE = 13, 128

-- The end of a claim that has come from another node, whose clock may be any. The key's time to live has come
-- along, and covers all its claims; and no claim lasts for longer than its terms. `record.rs` reckons alike.
local function end_of_moved(lock, state, value)
  local span = PLACE
  if state ~= WAITING then
    local _, lease, keep = unpack_bytes(TERMS, value, SHORTEST - 1)
    span = state == KEPT and keep or state == REVOKED and lease or math.max(lease, keep)
  end
  lock.ttl = lock.ttl or call('PTTL', lock.key)
  return now + (lock.ttl >= 0 and math.min(span, lock.ttl) or span)
end

-- Takes the reply of HGETALL. The result lists the claims, and also finds each by its field. It is nil
-- for another library's hash.
local function load(key, fields)
  -- `place` is the last in line, and `permits` the count that the claims name, if any does.
  local lock, size = { key = key, ends = 0, place = 0, permits = false, flagged = false, changed = false }, 0
  for f = 1, #fields, 2 do
    local field, value = fields[f], fields[f + 1]
    if value == FLAG_VALUE then
      lock.flagged = true
    elseif #value < SHORTEST then
      return nil
    else
      local state, ends, order, writer, _, permit, mode = unpack_bytes('>I3I6I8I4I6I2I2', value)
      if state < WAITING or state > REVOKED then
        return nil
      elseif writer ~= node then
        ends, lock.changed = end_of_moved(lock, state, value), true
      end
      if ends < now then
        state, lock.changed = ENDED, true
      else
        lock.ends = ends > lock.ends and ends or lock.ends
        lock.place = state == WAITING and order > lock.place and order or lock.place
        lock.permits = mode % READ ~= 0 and mode or lock.permits
      end
      -- A claim is written back if it is given `terms`, or has `moved`.
      local claim =
        { field = field, value = value, state = state, ends = ends, sequence = order, permit = permit, mode = mode }
      if writer ~= node then
        claim.moved = true
      end
      size = size + 1
      lock[size], lock[field] = claim, claim
    end
  end
  return lock
end

local function since_of(claim)
  return (unpack_bytes('>I6', claim.value, 22))
end

local function terms_of(claim)
  return claim.value:sub(SHORTEST - 1)
end

local function call_in_parts(command, key, words)
  for first = 1, #words, 4000 do
    call(command, key, unpack(words, first, math.min(first + 3999, #words)))
  end
end

-- The key lives as long as its last claim. Returns when the first of them ends.
local function save(lock)
  local set, delete, first, last, waiting = {}, {}, math.huge, 0, false
  for c = 1, #lock do
    local claim = lock[c]
    local state, ends, terms = claim.state, claim.ends, claim.terms
    if state ~= ENDED then
      first, last = ends < first and ends or first, ends > last and ends or last
      waiting = waiting or state == WAITING
      if claim.moved and not terms then
        terms, claim.since = terms_of(claim), since_of(claim)
      end
      if terms then
        set[#set + 1] = claim.field
        set[#set + 1] = pack(HEAD, state, ends, claim.sequence, node, claim.since or now, claim.permit)
          .. (state == WAITING and terms:sub(1, 2) or terms)
      end
    elseif claim.value then
      delete[#delete + 1] = claim.field
    end
  end
  if waiting and not lock.flagged then
    set[#set + 1] = FLAG
    set[#set + 1] = FLAG_VALUE
  elseif lock.flagged and not waiting then
    delete[#delete + 1] = FLAG
  end
  -- In this order the hash is never empty in between, which would send a moving slot's key elsewhere.
  call_in_parts('HSET', lock.key, set)
  call_in_parts('HDEL', lock.key, delete)
  local ttl = math.max(last - now, 1)
  if last > 0 and (last ~= lock.ends or lock.changed) and not (lock.is_part and ttl <= call('PTTL', lock.key)) then
    call('PEXPIRE', lock.key, ('%d'):format(ttl))
  end
  return first
end
