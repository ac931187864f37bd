-- The stored form of a claim. Every script starts with this.
--
-- A lock is a hash with one field for each claim. Its value is a head, which the server writes, and the
-- terms, which come ready-made from the client. `record.rs` reads and writes the same layout.

local call, try, pack, unpack_bytes = redis.call, redis.pcall, struct.pack, struct.unpack

-- State, end, sequence, node, since, permit. A waiter's sequence is its place in line. The times are on the
-- clock of that node of a Cluster; anywhere else the node is 0.
local HEAD = '>I3I6I8I4I6I2'
-- The first two bytes of a state are 0xFF and the format's version.
local WAITING, HELD, KEPT, REVOKED = 0xFF0101, 0xFF0102, 0xFF0103, 0xFF0104
-- This field is there while a claim waits, so that the HDEL of a release also tells whether one does.
local FLAG, FLAG_VALUE = '\255', '\255\1'
