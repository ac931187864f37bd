-- The start of a script that an operator's call runs. ARGV[1] is the mark's name.

local mark = ARGV[1]
local now = read_clock(mark)
