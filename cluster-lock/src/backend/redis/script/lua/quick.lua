-- The first part of every script on locks and permits, which source.rs joins from the files here.
-- docs/architecture.md has the layout.
--
-- call.rs explains the arguments. An order is "free", "check", "lease MILLIS", or
-- "VERB RULE MAX NUMBER FLAG". A value is an id (format and token), a state (. alone, + others wait, - released but kept), a rule
-- (x plain, s shared, p permit, d marked done) and a label; orders that need less send less.
--
-- An answer is 1 for yes, 0 for not held, a fencing token, or a refusal "FREE_IN POLL_IN LABEL",
-- in milliseconds and with 0 for unknown. An admission gets -1 if the key is marked done. During a
-- restart pause it gets "!" and the time that the marker still needs, or "!" alone if this server
-- has no marker; see marker.lua.
--
-- There is no #!lua line, so that releases run even when the server is out of memory. Commands keep
-- to what Redis 6.0 has.

local KEYS, ARGV = KEYS, ARGV
local call, try, sub, match, find = redis.call, redis.pcall, string.sub, string.match, string.find
local root = ARGV[1]
local ID, STATE, RULE = 36, 37, 38
-- A check confirms a lease that has long to run, for as long as a body may rely on that.
local CHECK_MS = 2500
-- Key i has the order ARGV[orders[i]] and the value ARGV[values + i].
local orders, values = { string.byte(ARGV[4], 1, -1) }, #ARGV - #KEYS
local FIRST_ORDER, last_order = 5, values - 4
local marker, identity, gate = ARGV[values - 3], ARGV[values - 2], ARGV[values - 1]
-- How long a key stays closed if it is evicted, or false if it cannot be.
local evicted_ms = ARGV[values] ~= '0' and tonumber(ARGV[values])
local done, left = {}, #KEYS

-- The common case first: a key with one holder and nobody waiting needs no bookkeeping.

-- Redis runs all of a script anew for each call, and pays for each function that it defines. So
-- what most calls need comes first.

-- The jobs of one order whose keys still hold the caller's value alone: their keys, their indexes,
-- and how many they are.
local function own(order)
  -- Copies have their full size at once, which is cheaper than growing.
  local keys, jobs, count = { unpack(KEYS) }, { unpack(orders) }, 0
  for i = 1, #keys do
    if jobs[i] == order then
      count = count + 1
      keys[count], jobs[count] = keys[i], i
    end
  end
  local found, mine = try('MGET', unpack(keys, 1, count)), 0
  for n = 1, count do
    local value, i = found[n], jobs[n]
    if value and find(value, ARGV[values + i], 1, true) == 1 then
      mine = mine + 1
      keys[mine], jobs[mine] = keys[n], i
    end
  end
  return keys, jobs, mine
end

for order = FIRST_ORDER, last_order do
  if ARGV[order] == 'free' then
    local keys, jobs, count = own(order)
    if count > 0 and type(try('DEL', unpack(keys, 1, count))) == 'number' then
      if evicted_ms then try('ZREM', marker, unpack(keys, 1, count)) end
      left = left - count
      if left == 0 then return done end
      for n = 1, count do done[jobs[n]] = 1 end
    end
  end
end

local buried = root .. 'buried'
-- No key is named by the root alone, and a cluster refuses a missing key of a slot that it is moving.
local tombstones = try('EXISTS', buried, root)
local any_buried = tombstones ~= 0
local is_open = gate == 'open' or gate == 'marker' and try('ZSCORE', marker, identity) == '-1'
local time = evicted_ms and read_time()
local closed_until = time and function(millis)
  return time[1] * 1000 + math.floor(time[2] / 1000) + math.min(millis, evicted_ms)
end
local has_tombstone = any_buried and function(i)
  return try('ZSCORE', buried, sub(ARGV[values + i], 1, ID))
end

local previous, millis
for i = 1, is_open and #KEYS or 0 do
  local order = ARGV[orders[i]]
  if order ~= previous then
    previous, millis = order, match(order, '^try . %d+ (%d+)')
  end
  local set = millis and not (any_buried and has_tombstone(i)) and try('SET', KEYS[i], ARGV[values + i], 'NX', 'PX', millis)
  if set and set.ok then
    -- A key that the marker still lists may have been evicted under its holder.
    if time and try('ZADD', marker, 'NX', closed_until(millis), KEYS[i]) ~= 1 then
      call('DEL', KEYS[i])
    else
      left = left - 1
      if left == 0 then return {} end
      done[i] = 1
    end
  end
end

local function confirm(order, lease)
  local keys, jobs, count = own(order)
  if count == 0 or time and not is_open then return end
  local records = {}
  for n = 1, (any_buried or time) and count or 0 do
    if any_buried and has_tombstone(jobs[n]) then return end
    records[2 * n - 1], records[2 * n] = time and closed_until(tonumber(lease) or CHECK_MS), keys[n]
  end
  -- Even a check writes once: a replica must refuse the batch, and WAIT needs a write to wait for.
  for n = 1, lease and count or 1 do
    if try('PEXPIRE', keys[n], lease or math.max(call('PTTL', keys[n]), CHECK_MS)) ~= 1 then return end
  end
  if time then try('ZADD', marker, unpack(records)) end
  left = left - count
  for n = 1, left > 0 and count or 0 do done[jobs[n]] = 1 end
end

for order = FIRST_ORDER, last_order do
  local lease = match(ARGV[order], '^lease (%d+)')
  if lease or ARGV[order] == 'check' then confirm(order, lease) end
end
if left == 0 then return {} end
