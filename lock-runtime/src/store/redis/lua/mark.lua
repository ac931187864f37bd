-- Returns the time and the mark. Given arguments, it first replaces the mark, unless that is no
-- longer ARGV[1]. ARGV[2] is the new text, ARGV[3] the least sequence and ARGV[4] a time to live, or 0.

local mark = KEYS[1]
local value = call('GET', mark) or ''
if ARGV[1] == value:sub(1, -9) then
  local last = value == '' and 0 or struct.unpack('>I8', value, #value - 7)
  value = ARGV[2] .. pack('>I8', math.max(last, tonumber(ARGV[3])))
  call('PEXPIRE', mark, 1000) -- A server that is out of memory lets a script go on once it has written.
  call('SET', mark, value)
  if ARGV[4] ~= '0' then
    call('PEXPIRE', mark, ARGV[4])
  end
end
return { read_clock(mark), value }
