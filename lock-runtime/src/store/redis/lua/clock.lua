-- The server's time in milliseconds. Where TIME is refused, a key that expires at a known time tells it.

local function read_clock(helper)
  local time = try('TIME')
  if time[1] then
    return time[1] * 1000 + math.floor(time[2] / 1000)
  end
  local key, far = helper .. ':clock', '9000000000000'
  call('PEXPIRE', key, 0) -- A server that is out of memory lets a script go on once it has written.
  call('SET', key, '', 'PXAT', far)
  local left = call('PTTL', key)
  call('PEXPIRE', key, 0)
  return far - left
end
