-- How quotas are stored, for rate.lua and refund.lua. Times are the server's, in microseconds.
--
-- A value begins with a head of three doubles. The first is `ends`: from then on it is void.

local call, pack, unpack_at, ceil = redis.call, struct.pack, struct.unpack, math.ceil
local HEAD, HEAD_SIZE, SLICE, SLICE_SIZE = '>ddd', 24, '>dI4', 12

local time = read_time()
local now = time[1] * 1000000 + time[2]

-- Time is cut into steps of a hundredth of `per`. A key expires at the end of the step that holds
-- its `ends`, so most writes change only the head and leave the TTL alone.
local function replace(key, value, step_end)
  call('SET', key, value, 'PX', string.format('%.0f', ceil((step_end - now) / 1000) + 1))
end
