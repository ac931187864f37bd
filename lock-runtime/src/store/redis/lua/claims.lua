-- One key's claims: reading them, serving the line, and writing back what changed. It needs `now`.

local PLACE, HEAD_BYTES = 1000, 25
local READ = 65535 -- A mode is 0 for writing, this for reading, or else the count of permits.
local ENDED = 0
-- Mode, lease, keep, attempt.
local TERMS = '>I2I4I6I4'
local RECORD = HEAD .. 'I2I4I6I4'

local function end_of(claim)
  local state, lease, keep = claim.state, claim.lease, claim.keep
  if state == HELD then
    return claim.stamp + (keep > lease and keep or lease)
  elseif state == KEPT then
    return claim.stamp + keep
  elseif state == REVOKED then
    return claim.stamp + lease
  end
  return claim.stamp + PLACE
end

-- Takes the reply of HGETALL. The result lists the claims, and also finds each by its field. It is nil
-- for another library's hash.
local function load(key, fields)
  -- `place` is the last in line, and `permits` the count that the claims name, if any does.
  local lock, size = { key = key, ends = 0, place = 0, permits = false, flagged = false, changed = false }, 0
  for f = 1, #fields, 2 do
    local field, value = fields[f], fields[f + 1]
    local magic, version = value:byte(1, 2)
    if magic ~= MAGIC or version ~= VERSION then
      return nil
    elseif field == FLAG then
      lock.flagged = true
    else
      local _, _, state, stamp, since, order, permit, mode, lease, keep, attempt = struct.unpack(RECORD, value)
      local claim = {
        field = field, value = value, state = state, stamp = stamp, since = since, sequence = order,
        permit = permit, mode = mode, lease = lease, keep = keep, attempt = attempt, terms = false, dirty = false,
      }
      local ends = end_of(claim)
      if ends < now then
        claim.state = ENDED
      else
        lock.ends = ends > lock.ends and ends or lock.ends
        lock.place = state == WAITING and order > lock.place and order or lock.place
        lock.permits = mode % READ ~= 0 and mode or lock.permits
      end
      size = size + 1
      lock[size], lock[field] = claim, claim
    end
  end
  return lock
end

-- For each client, what to tell it.
local pushes = {}
local ASK, OFFER = 0, 1

local function push(claim, kind)
  local client, valid_for = claim.field:sub(1, 32), claim.lease < PLACE and claim.lease or PLACE
  local entries = pushes[client] or {}
  pushes[client] = entries
  entries[#entries + 1] =
    pack('>BI4I8I2I2I2s', kind, claim.attempt, claim.sequence, claim.mode, claim.permit, valid_for, claim.field:sub(34))
end

local function publish()
  for client, entries in pairs(pushes) do
    try('PUBLISH', mark:match('^(.*lock:)mark') .. 'wake:' .. client, table.concat(entries))
  end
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
    if claim.state ~= ENDED then
      local ends = end_of(claim)
      first, last = ends < first and ends or first, ends > last and ends or last
      waiting = waiting or claim.state == WAITING
      if claim.dirty then
        set[#set + 1] = claim.field
        set[#set + 1] = pack(HEAD, MAGIC, VERSION, claim.state, claim.stamp, claim.since, claim.sequence, claim.permit)
          .. (claim.terms or claim.value:sub(HEAD_BYTES + 1))
      end
    elseif claim.value then
      delete[#delete + 1] = claim.field
    end
  end
  if waiting and not lock.flagged then
    set[#set + 1] = FLAG
    set[#set + 1] = '\255\1'
  elseif lock.flagged and not waiting then
    delete[#delete + 1] = FLAG
  end
  -- In this order the hash is never empty in between, which would send a moving slot's key elsewhere.
  call_in_parts('HSET', lock.key, set)
  call_in_parts('HDEL', lock.key, delete)
  if lock.is_part then
    if last > now and last - now > call('PTTL', lock.key) then
      call('PEXPIRE', lock.key, last - now)
    end
  elseif last > 0 and (last ~= lock.ends or lock.changed) then
    call('PEXPIRE', lock.key, math.max(last - now, 1))
  end
  return first
end
