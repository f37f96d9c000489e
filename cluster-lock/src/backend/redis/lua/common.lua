-- What the files after this one share: the time, the state of the slot, and tombstones.

local GROUP = 'cl1 group '
local PLACE_MS, FRESH_MS, BURIED_MS, FENCE_MS = 1500, 50, 10000, 86400000
local inbox = ARGV[3]
local time = call('TIME')
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)

local moving = type(tombstones) == 'table' and sub(root, -1) == '}'

local function postpone()
  error({ err = 'TRYAGAIN the slot of the key is being moved' })
end

-- A server that is out of memory lets a script write anything once it has written something.
local function claim_memory()
  try('DEL', root)
end

local function extend(key, millis)
  if call('PTTL', key) < millis then call('PEXPIRE', key, millis) end
end

local function is_buried(id)
  return any_buried and (tonumber((moving and try or call)('ZSCORE', buried, id)) or 0) > now
end

local function bury(id, millis)
  if moving then postpone() end
  call('ZREMRANGEBYSCORE', buried, '-inf', now)
  call('ZADD', buried, 'GT', now + millis, id)
  extend(buried, millis)
  any_buried = true
end
