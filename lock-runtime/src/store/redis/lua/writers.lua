-- The common steps of a contended key, each in one pass over its hash: a writer joins the line, is woken
-- by a release, and takes its turn. Whatever else they meet is left in `todo`.

local reassert_until, ranked, actions = unpack_bytes('>I6B', argv[1], more)
local answers, pushes, has_spent = { '' }, {}, nil
todo = todo or {}

local function answer(position, code, value, permit, text)
  answers[#answers + 1] = pack(ANSWER, position, code, value or 0, permit or 0, text or '')
end

-- Tells a claim that its turn has come.
local function push(field)
  local client = field:sub(1, 32)
  local serials = pushes[client] or {}
  pushes[client], serials[#serials + 1] = serials, field:sub(33)
end

local function finish()
  for client, serials in pairs(pushes) do
    try('PUBLISH', channel_of(gate, client), table.concat(serials))
  end
  answers[1] = pack(REPLY, number, sequence or 0)
  return table.concat(answers)
end

local function is_spent(field)
  if has_spent == nil then
    has_spent = try('EXISTS', spent) == 1
  end
  return has_spent and type(try('ZSCORE', spent, field)) == 'string'
end

-- After a release has taken the flag down. It takes every claim for alive: a waiter asks when one lapses.
local function wake_writer(key)
  local fields, holders, waiters, first, head = try('HGETALL', key), 0, 0, math.huge, nil
  for f = 2, #fields, 2 do
    if #fields[f] < SHORTEST then
      return false
    end
    local state, _, place = unpack_bytes('>I3I6I8', fields[f])
    if state ~= WAITING then
      holders = holders + 1
    elseif place < first then
      waiters, first, head = waiters + 1, place, f
    else
      waiters = waiters + 1
    end
  end
  if not head or fields[head]:sub(SHORTEST - 1) ~= WRITE_TERMS then
    return not head
  end
  if holders == 0 then
    push(fields[head - 1])
  end
  if holders > 0 or waiters > 1 then
    call('HSET', key, FLAG, FLAG_VALUE)
  end
  return true
end

local newcomer

local function ask_as_writer(position, key, field, fields)
  local holders, first_end, last_end, first_place, last_place, own = 0, now + PLACE, 0, math.huge, 0, nil
  for f = 2, #fields, 2 do
    local value = fields[f]
    if #value >= SHORTEST then
      local state, ends, place, writer = unpack_bytes('>I3I6I8I4', value)
      if state < WAITING or state > REVOKED or ends < now or writer ~= node then
        return false
      elseif fields[f - 1] == field then
        own = state == WAITING and place
      else
        first_end, last_end = ends < first_end and ends or first_end, ends > last_end and ends or last_end
        if state == WAITING then
          first_place = place < first_place and place or first_place
          last_place = place > last_place and place or last_place
        else
          holders = holders + 1
        end
      end
    elseif value ~= FLAG_VALUE then
      return false
    end
  end
  if own == false or last_place >= sequence or not own and is_spent(field) then
    return false
  end

  if holders == 0 and (own or sequence) < first_place then
    if last_place > 0 then
      call('HSET', key, field, held .. argv[bodies + position], FLAG, FLAG_VALUE)
    else
      call('HSET', key, field, held .. argv[bodies + position])
    end
    if last_end <= now + plain_ttl then
      call('PEXPIRE', key, argv[2])
    end
  else
    newcomer = newcomer or pack(HEAD, WAITING, now + PLACE, sequence, node, now, 0) .. WRITE_TERMS
    local value = own and pack(HEAD, WAITING, now + PLACE, own, node, now, 0) .. WRITE_TERMS or newcomer
    call('HSET', key, field, value, FLAG, FLAG_VALUE)
    if last_end < now + PLACE then
      call('PEXPIRE', key, PLACE_TEXT)
    end
    answer(position, 'Q', first_end - now)
  end
  return true
end

-- Readers and permits are granted here only if their key is free.
local function ask(position)
  local key, field, terms = keys[base + position], argv[2 + position], argv[bodies + position]
  if ranked == 0 and terms:sub(1, 2) == WRITE_TERMS then
    local fields = try('HGETALL', key)
    return not fields.err and ask_as_writer(position, key, field, fields)
  elseif try('EXISTS', key) == 0 and not is_spent(field) then
    call('HSET', key, field, held .. terms)
    call('PEXPIRE', key, argv[2])
    return true
  end
end

for _, position in ipairs(followed or {}) do
  -- Other libraries go by a key's time to live, which only the general treatment shortens.
  if ranked == 1 or mixed == 1 or not wake_writer(keys[base + position]) then
    todo[#todo + 1] = position
  end
end
for position = first_left, count do
  if not (held and ask(position)) then
    todo[#todo + 1] = position
  end
end
if not todo[1] then
  return finish()
end
