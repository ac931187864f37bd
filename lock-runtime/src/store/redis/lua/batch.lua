-- The start of a batch: the releases and acquisitions that meet nobody. Most batches end here, so this
-- builds no table and no closure.
--
-- ARGV: the parameters; the time to live of plain grants; each request's field; and the terms of each
-- request after the leading plain releases.
-- KEYS: each request's key; the client's spent claims; the gate. In a Cluster they follow the ARGV
-- instead, so that one call can serve all the slots of a node.
--
-- The reply is the batch's number, its sequence, and each answer that is not a plain yes.

local argv = ARGV
-- `plain_ttl` is not zero if all after the releases are acquisitions of distinct keys with that time to live.
local number, count, releases, plain_ttl, cluster, mixed, repeated, evicted, highest, gate_ends, latest, node, more =
  unpack_bytes('>I4I2I2I6BBBi8I8I6I6I4', argv[1])
local keys, base, bodies = KEYS, 0, 2 + count - releases
if cluster == 1 then
  keys, base = argv, bodies + count
end
local spent, gate = keys[base + count + 1], keys[base + count + 2]
local REPLY, ANSWER = '>I4I8', '>I2c1I8I2s'

-- The positions of the releases that may have left a line to wake, and of the requests that need the
-- general treatment. A release that is repeated may have taken the flag down already.
local followed, todo
for i = 1, releases do
  local deleted = try('HDEL', keys[base + i], argv[2 + i], FLAG)
  if deleted == 2 then
    followed = followed or {}
    followed[#followed + 1] = i
  elseif deleted ~= 1 or repeated == 1 then
    todo = todo or {}
    todo[#todo + 1] = i
  end
end

-- Redisson sleeps for a key's whole time to live unless it hears this.
local wake_redisson = mixed == 1 and function(key)
  local channel = 'redisson_lock__channel:' .. (key:find('{', 1, true) and key or '{' .. key .. '}')
  if cluster == 0 or type(try('SPUBLISH', channel, '0')) == 'table' then
    try('PUBLISH', channel, '0')
  end
end
for i = 1, mixed * releases do
  wake_redisson(keys[base + i])
end

-- The gate is there only while the mark is the one that the client has reviewed. It expires at a known
-- time, so it also tells the time, and its value is the last sequence. A batch without it grants nothing,
-- nor does one that finds the time later than its client expects: a clock that jumps ends live locks.
local now, sequence
if gate_ends > 0 then
  local left = try('PTTL', gate)
  if evicted >= 0 then
    local stats = try('INFO', 'stats')
    if type(stats) == 'string' and tonumber(stats:match('\nevicted_keys:(%d+)') or evicted) ~= evicted then
      left = -2
    end
  end
  if type(left) == 'number' and (left < 0 or gate_ends - left > latest) then
    return pack(REPLY, number, 0) .. pack(ANSWER, 0, 'S', 0, 0, '')
  end
  sequence = type(left) == 'table' and left or try('INCR', gate)
  if type(sequence) == 'table' then
    return pack(REPLY, number, 0) .. pack(ANSWER, 0, 'E', 0, 0, sequence.err)
  end
  now = gate_ends - left
  if sequence < now * 1000 or sequence <= highest then
    sequence = math.max(now * 1000, highest + 1)
    call('SET', gate, ('%d'):format(sequence), 'KEEPTTL')
  end
end

local first_left, held = releases + 1, plain_ttl > 0 and pack(HEAD, HELD, now + plain_ttl, sequence, node, now, 0)
local taken = held and cluster == 0 and call('EXISTS', unpack(keys, first_left, count + 1))
if taken == 0 then
  for i = first_left, count do
    call('HSET', keys[i], argv[2 + i], held .. argv[bodies + i])
    call('PEXPIRE', keys[i], argv[2])
  end
  first_left = count + 1
end
if first_left > count and not followed and not todo then
  return pack(REPLY, number, sequence or 0)
end
