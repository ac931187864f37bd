-- The stored form of a claim, and the server's clock. Every script starts with this.
--
-- A lock is a hash with one field for each claim. Its value is a head, which the server writes, and the
-- terms, which come ready-made from the client. `record.rs` reads and writes the same layout.

local call, try, pack = redis.call, redis.pcall, struct.pack

local MAGIC, VERSION = 255, 1
-- Magic, version, state, stamp, since, sequence, permit. A waiter's sequence is its place in line.
local HEAD = '>BBBI6I6I8I2'
local WAITING, OFFERED, HELD, KEPT, REVOKED = 1, 2, 3, 4, 5
-- This field is there while a claim waits, so that the HDEL of a release also tells whether one does.
local FLAG = '\255'

-- Microseconds since 1970. Where TIME is refused, a key that expires at a known time tells them.
local function read_clock(mark)
  local time = try('TIME')
  if time[1] then
    return time[1] * 1000000 + time[2]
  end
  local key, far = mark .. ':clock', '9000000000000'
  call('PEXPIRE', key, 0) -- A server that is out of memory lets a script go on once it has written.
  call('SET', key, '', 'PXAT', far)
  local left = call('PTTL', key)
  call('PEXPIRE', key, 0)
  return (far - left) * 1000
end
