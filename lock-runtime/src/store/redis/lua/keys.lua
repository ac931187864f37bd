-- The general treatment. Each key is read once, takes all its requests, serves its line and is written once.

local ACQUIRE, RENEW, RELEASE, RELEASE_IN_DOUBT = 1, 2, 3, 4
local CROWD, SPENT_FOR = 32, 11000

local function action_at(position)
  return position <= releases and RELEASE or argv[1]:byte(actions + position - releases - 1)
end

local function body_at(position)
  return position > releases and argv[bodies + position]
end

local function bid_at(position)
  if ranked == 1 then
    return unpack_bytes('>I4I2B', argv[1], actions + count - releases + 7 * (position - releases - 1))
  end
end

local function spend(field)
  has_spent = true
  try('ZREMRANGEBYSCORE', spent, 0, now)
  try('ZADD', spent, now + SPENT_FOR, field)
  try('PEXPIRE', spent, SPENT_FOR)
end

-- Among many readers or permits, with nobody waiting, a renewal or another reader needs only its own claim
-- and a sample of the rest. The sample also clears out, bit by bit, those that have lapsed.
local function load_part(key, positions)
  local wanted, joins = { FLAG }, false
  for p = 1, #positions do
    local position = positions[p]
    local body, action = body_at(position), action_at(position)
    local mode = body and unpack_bytes('>I2', body, action == RENEW and 17 or 1) or 0
    if mode == 0 or mode ~= READ and (action == ACQUIRE or ranked == 1) or reassert_until > 0 then
      return nil
    end
    wanted[p + 1], joins = argv[2 + position], joins or action == ACQUIRE
  end
  local size = try('HLEN', key)
  if type(size) ~= 'number' or size < CROWD then
    return nil
  end
  local values, fields, listed = call('HMGET', key, unpack(wanted)), call('HRANDFIELD', key, 4, 'WITHVALUES'), {}
  for f = 1, #fields, 2 do
    listed[fields[f]] = true
  end
  for w, field in ipairs(wanted) do
    if values[w] and not listed[field] then
      listed[field], fields[#fields + 1], fields[#fields + 2] = true, field, values[w]
    end
  end
  local lock = load(key, fields)
  if lock and not lock.flagged and lock.place == 0 and (not joins or is_in_use_with(lock, READ)) then
    lock.is_part = true
    return lock
  end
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
    local action, field, body = action_at(position), argv[2 + position], body_at(position)
    if action == ACQUIRE then
      asking[#asking + 1] = acquire(lock, position, field, body, bid_at(position)) and position or nil
    elseif action == RENEW then
      renew(lock, position, field, body)
    else
      release(lock, field, body)
      if wake_redisson and body then
        wake_redisson(lock.key)
      end
    end
  end
  serve(lock)
  local first_end = save(lock)
  for a = 1, #asking do
    local claim = lock[argv[2 + asking[a]]]
    if claim.state == WAITING then
      answer(asking[a], 'Q', first_end - now)
    elseif claim.state ~= HELD then
      answer(asking[a], 'X')
    elseif claim.sequence ~= sequence or claim.permit ~= 0 then
      answer(asking[a], 'G', claim.sequence, claim.permit)
    end
  end
end

now = now or read_clock(gate)
local by_key = {}
for t = 1, #todo do
  local position = todo[t]
  local key = keys[base + position]
  local positions = by_key[key] or {}
  by_key[key], positions[#positions + 1] = positions, position
  if action_at(position) == RELEASE_IN_DOUBT then
    spend(argv[2 + position])
  end
end

for key, positions in pairs(by_key) do
  local lock, fields = load_part(key, positions), nil
  if not lock then
    fields = try('HGETALL', key)
    lock = not fields.err and load(key, fields)
  end
  if lock then
    apply(lock, positions)
  else
    refuse(positions, fields.err)
  end
end

if top ~= sequence then
  call('SET', gate, ('%d'):format(top), 'KEEPTTL')
end
return finish()
