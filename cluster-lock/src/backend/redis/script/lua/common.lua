-- What the files after this one share: the time, the state of the slot, the marker and tombstones.

local GROUP = 'cl1 group '
local PLACE_MS, FRESH_MS, BURIED_MS, FENCE_MS = 1500, 50, 10000, 86400000
-- A "?" before the inbox asks for a message that shows whether wake-ups arrive.
local tests_inbox, inbox = match(ARGV[3], '^(%??)(.*)')
time = time or read_time()
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)

local moving = type(tombstones) == 'table' and sub(root, -1) == '}'

-- Only the library writes under the root, so a key of the wrong type there is junk, and is replaced.
local function call(...)
  local reply = try(...)
  if type(reply) ~= 'table' or not reply.err then return reply end
  local key = select(2, ...)
  if not match(reply.err, 'WRONGTYPE') or sub(key, 1, #root) ~= root then error(reply) end
  redis.call('DEL', key)
  return redis.call(...)
end

-- `ZADD GT`, through `run`. It answers how many members are new.
local function raise(run, key, score, member)
  return run('ZADD', key, math.max(score, tonumber(run('ZSCORE', key, member)) or 0), member)
end

local function postpone()
  error({ err = 'TRYAGAIN the slot of the key is being moved' })
end

-- A server that is out of memory lets a script write anything once it has written something.
local function claim_memory()
  try('DEL', root)
end

-- It always writes, so that a replica refuses it and WAIT has something to wait for.
local function extend(key, millis)
  call('PEXPIRE', key, math.max(call('PTTL', key), millis))
end

-- The answer to every admission while no body may start.
local paused
if not is_open then
  local opens_at = -(tonumber(try('ZSCORE', marker, identity)) or 0)
  if opens_at <= 0 then
    paused = '!'
  elseif now < opens_at or gate == 'closed' then
    paused = string.format('!%.0f', math.max(opens_at - now, 0))
  else
    try('ZADD', marker, -1, identity)
  end
end

-- Notes that a holder may rely on the key for `millis`, so that it stays closed if it is evicted.
local function record(key, millis)
  if evicted_ms then raise(try, marker, closed_until(millis), key) end
end

local function unrecord(key)
  if evicted_ms then try('ZREM', marker, key) end
end

local function is_buried(id)
  return any_buried and (tonumber((moving and try or call)('ZSCORE', buried, id)) or 0) > now
end

local function bury(id, millis)
  if moving then postpone() end
  call('ZREMRANGEBYSCORE', buried, '-inf', now)
  raise(call, buried, now + millis, id)
  extend(buried, millis)
  any_buried = true
end
