-- The start of a batch: the releases and acquisitions that meet nobody. Most batches end here.
--
-- ARGV: the parameters; the mark as the client knows it; the time to live of plain grants; each
-- request's field; and the terms of each request after the leading plain releases.
-- KEYS: each request's key; the client's spent claims; the mark. In a Cluster they follow the ARGV
-- instead, so that one call can serve all the slots of a node.
--
-- The reply is the batch's number, its sequence, and each answer that is not a plain yes.

local argv = ARGV
local number, count, releases, plain, cluster, mixed, replicated, ranked, evicted, highest, reassert_until, actions =
  struct.unpack('>I4I2I2BBBBBi8I8I6', argv[1])
local keys, base = KEYS, 0
if cluster == 1 then
  keys, base = argv, 3 + 2 * count - releases
end
local spent, mark = keys[base + count + 1], keys[base + count + 2]

local REPLY, ANSWER = '>I4I8', '>I2c1I8I2s'
-- The positions of the requests that need a look at their key's claims, and the hashes read so far.
local todo, fetched

for i = 1, releases do
  if try('HDEL', keys[base + i], argv[3 + i], FLAG) ~= 1 then
    todo = todo or {}
    todo[#todo + 1] = i
  end
end

-- Redisson sleeps for a key's whole time to live unless it hears this.
local function wake_redisson(key)
  local name = key:find('{', 1, true) and key or '{' .. key .. '}'
  local channel = 'redisson_lock__channel:' .. name
  if cluster == 0 or type(try('SPUBLISH', channel, '0')) == 'table' then
    try('PUBLISH', channel, '0')
  end
end

if mixed == 1 then
  for i = 1, releases do
    wake_redisson(keys[base + i])
  end
end

if releases == count and not todo then
  return pack(REPLY, number, 0)
end

-- Nothing is granted unless the mark is still the one that the client has reviewed. Without one, as in
-- a quiet period, the batch only renews and releases.
local micros = read_clock(mark)
local now = (micros - micros % 1000) / 1000
local known, sequence = argv[2], nil
if known ~= '' then
  if evicted >= 0 then
    local stats = try('INFO', 'stats')
    if type(stats) == 'string' and tonumber(stats:match('\nevicted_keys:(%d+)') or evicted) ~= evicted then
      return pack(REPLY, number, 0) .. pack(ANSWER, 0, 'S', 0, 0, '')
    end
  end
  sequence = micros > highest and micros or highest + 1
  local old = try('SET', mark, known .. pack('>I8', sequence), 'XX', 'KEEPTTL', 'GET')
  if type(old) == 'table' then
    return pack(REPLY, number, 0) .. pack(ANSWER, 0, 'E', 0, 0, old.err)
  elseif not old or old:sub(1, -9) ~= known then
    if old then
      call('SET', mark, old, 'KEEPTTL')
    end
    return pack(REPLY, number, 0) .. pack(ANSWER, 0, 'S', 0, 0, '')
  end
  local last = struct.unpack('>I8', old, #known + 1)
  if last >= sequence then
    sequence = last + 1
    call('SET', mark, known .. pack('>I8', sequence), 'KEEPTTL')
  end
end

-- In a plain batch, the rest are acquisitions of distinct keys with one time to live. It is 2 if any is
-- a reader's, whose key may be too crowded to read in full.
if plain > 0 then
  local head, ttl, terms = pack(HEAD, MAGIC, VERSION, HELD, now, now, sequence, 0), argv[3], 3 + count - releases
  local all_free = cluster == 0 and call('EXISTS', unpack(keys, releases + 1, count + 1)) == 0
  local none_spent
  for i = releases + 1, count do
    local key, field, free, fields = keys[base + i], argv[3 + i], all_free, nil
    if not free then
      fields = plain == 1 and try('HGETALL', key)
      if fields and not next(fields) or not fields and try('EXISTS', key) == 0 then
        if none_spent == nil then
          none_spent = try('EXISTS', spent) == 0
        end
        free = none_spent or not try('ZSCORE', spent, field)
      end
    end
    if free then
      call('HSET', key, field, head .. argv[terms + i])
      call('PEXPIRE', key, ttl)
    else
      todo, fetched = todo or {}, fetched or {}
      todo[#todo + 1], fetched[key] = i, fields
    end
  end
  if not todo then
    return pack(REPLY, number, sequence)
  end
else
  todo = todo or {}
  for i = releases + 1, count do
    todo[#todo + 1] = i
  end
end
