-- The rest of a batch. Each key is read once, takes all its requests, serves its line and is written once.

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
    local mode, place = claim.mode, 0
    for c = 1, #lock do
      local other = lock[c]
      if other.state ~= ENDED and other.mode ~= mode and other.mode % READ ~= 0 and mode % READ ~= 0 then
        return answer(position, 'C', other.mode)
      elseif other.state == WAITING and other.sequence > place then
        place = other.sequence
      end
    end
    claim.state, claim.sequence = WAITING, place + 1
  end
  claim.asked = true
  return true
end

-- A holder that has survived a loss of data takes its place again. What an older snapshot has in its way
-- was over before it got the key, as their sequences show.
local function make_room(lock, mode, order, permit)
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
  end
  local claim = restate(lock, field, terms)
  claim.state, claim.sequence, claim.permit, claim.since = HELD, order, permit, now - held_for
end

local function by_place(one, other)
  return one.sequence < other.sequence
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

local function action_at(position)
  return position <= releases and RELEASE or argv[1]:byte(actions + position - releases - 1)
end

-- The key is another library's, or could not be read.
local function refuse(positions, failure)
  for _, position in ipairs(positions) do
    local action = action_at(position)
    if failure and not failure:find('WRONGTYPE', 1, true) then
      answer(position, 'E', 0, 0, failure)
    elseif action == ACQUIRE or action == RENEW then
      answer(position, action == ACQUIRE and 'F' or 'X')
    end
  end
end

local function apply(lock, positions)
  if not sequence then
    call('HDEL', lock.key, '') -- A server that is out of memory lets a script go on once it has written.
  end
  local asking = {}
  for p = 1, #positions do
    local position = positions[p]
    local action, field = action_at(position), argv[3 + position]
    local body = position > releases and argv[3 + count - releases + position]
    if action == ACQUIRE then
      asking[#asking + 1] = acquire(lock, position, field, body) and position or nil
    elseif action == RENEW then
      renew(lock, position, field, body)
    else
      release(lock, field, body)
      if mixed == 1 and body then
        wake_redisson(lock.key)
      end
    end
  end
  if sequence then
    serve(lock)
  end
  local first_end = save(lock)
  for a = 1, #asking do
    local claim = lock[argv[3 + asking[a]]]
    if claim.state == WAITING then
      answer(asking[a], 'Q', first_end - now)
    elseif claim.state ~= HELD then
      answer(asking[a], 'X')
    elseif claim.sequence ~= sequence or claim.permit ~= 0 then
      answer(asking[a], 'G', claim.sequence, claim.permit)
    end
  end
end

local by_key = {}
for t = 1, #todo do
  local position = todo[t]
  local key = keys[base + position]
  local positions = by_key[key] or {}
  by_key[key], positions[#positions + 1] = positions, position
  if action_at(position) == RELEASE_IN_DOUBT then
    spend(argv[3 + position])
  end
end

for key, positions in pairs(by_key) do
  local fields = fetched and fetched[key] or try('HGETALL', key)
  local lock = not fields.err and load(key, fields)
  if lock then
    apply(lock, positions)
  else
    refuse(positions, fields.err)
  end
end

if sequence and top > sequence then
  call('SET', mark, known .. pack('>I8', top), 'KEEPTTL')
end
publish()
return table.concat(answers)
