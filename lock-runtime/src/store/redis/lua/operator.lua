-- The start of a script that an operator's call runs. ARGV[1] is the mark's name, and ARGV[2] the node.

local mark, node = ARGV[1], tonumber(ARGV[2])
local now = read_clock(mark)
