-- Returns the time, the mark, and the sequence in its gate if that is there. Given arguments, it first
-- replaces the mark and its gate, unless the mark is no longer ARGV[1]. ARGV[2] is the new mark, ARGV[3]
-- the least sequence and ARGV[4] when the gate expires. With ARGV[5], the mark expires then too.

local mark = KEYS[1]
local text = call('GET', mark) or ''

local function gate()
  return mark .. ':' .. (text:match('^%x+ (%x+) ') or '')
end

local sequence = call('GET', gate())
if ARGV[1] == text then
  -- As a write that is always allowed, this also lets the script go on if the server is out of memory.
  call('PEXPIRE', gate(), 0)
  text, sequence = ARGV[2], ('%d'):format(math.max(tonumber(sequence) or 0, ARGV[3] + 0))
  call('SET', gate(), sequence, 'PXAT', ARGV[4])
  call('SET', mark, text, unpack(ARGV[5] and { 'PXAT', ARGV[4] } or {}))
end
return { read_clock(mark), text, sequence }
