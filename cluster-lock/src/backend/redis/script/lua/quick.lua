-- The start of every script on locks and permits, which source.rs joins from the files here.
-- docs/architecture.md has the layout.
--
-- call.rs explains the arguments. An order is "free", or "VERB RULE MAX NUMBER FLAG". A value is
-- an id (format and token), a state (. alone, + others wait, - released but kept), a rule
-- (x plain, s shared, p permit) and a label; orders that need less send less.
--
-- An answer is 1 for done, 0 for not held, a fencing token, or a refusal "FREE_IN WAITED LABEL",
-- in milliseconds and with 0 for unknown. During a restart pause an admission gets "!" and the time
-- that the marker still needs, or "!" alone if this server has no marker; see marker.lua.
--
-- There is no #!lua line, so that releases run even when the server is out of memory.

local KEYS, ARGV = KEYS, ARGV
local call, try, sub, match = redis.call, redis.pcall, string.sub, string.match
local root = ARGV[1]
local ID, STATE, RULE = 36, 37, 38
-- Key i has the order ARGV[orders[i]] and the value ARGV[values + i].
local orders, values = { string.byte(ARGV[4], 1, -1) }, #ARGV - #KEYS
local marker, identity, gate = ARGV[values - 3], ARGV[values - 2], ARGV[values - 1]
-- How long a key stays closed if it is evicted, or false if it cannot be.
local evicted_ms = ARGV[values] ~= '0' and tonumber(ARGV[values])
local done, left = {}, #KEYS

-- The common case first: a key with one holder and nobody waiting needs no bookkeeping.

if left == 1 then
  if ARGV[5] == 'free' then
    local value = try('GET', KEYS[1])
    if type(value) == 'string' and sub(value, 1, STATE) == ARGV[values + 1] and try('DEL', KEYS[1]) == 1 then
      if evicted_ms then try('ZREM', marker, KEYS[1]) end
      return done
    end
  end
else
  local keys, owners, count = {}, {}, 0
  for i = 1, left do
    if ARGV[orders[i]] == 'free' then
      count = count + 1
      keys[count], owners[count] = KEYS[i], i
    end
  end
  local found, mine = count > 0 and try('MGET', unpack(keys)), 0
  for n = 1, count do
    local value, i = found[n], owners[n]
    if value and sub(value, 1, STATE) == ARGV[values + i] then
      mine = mine + 1
      keys[mine], owners[mine] = KEYS[i], i
    end
  end
  if mine > 0 and type(try('DEL', unpack(keys, 1, mine))) == 'number' then
    if evicted_ms then try('ZREM', marker, unpack(keys, 1, mine)) end
    left = left - mine
    if left == 0 then return done end
    for n = 1, mine do done[owners[n]] = 1 end
  end
end

local buried = root .. 'buried'
-- No key is named by the root alone, and a cluster refuses a missing key of a slot that it is moving.
local tombstones = try('EXISTS', buried, root)
local any_buried = tombstones ~= 0
local is_open = gate == 'open' or gate == 'marker' and try('ZSCORE', marker, identity) == '-1'
local time = evicted_ms and call('TIME')
if is_open and not any_buried then
  local last_order, millis, closed_until
  for i = 1, #KEYS do
    local order = ARGV[orders[i]]
    if order ~= last_order then
      last_order, millis = order, match(order, '^try . %d+ (%d+)')
      closed_until = time and millis and time[1] * 1000 + math.floor(time[2] / 1000) + math.min(millis, evicted_ms)
    end
    local set = millis and try('SET', KEYS[i], ARGV[values + i], 'NX', 'PX', millis)
    if set and set.ok then
      -- A key that the marker still lists may have been evicted under its holder.
      if closed_until and try('ZADD', marker, 'NX', closed_until, KEYS[i]) ~= 1 then
        call('DEL', KEYS[i])
      else
        done[i], left = 1, left - 1
      end
    end
  end
  if left == 0 then return {} end
end
