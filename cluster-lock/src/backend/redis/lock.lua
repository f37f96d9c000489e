-- Every operation on locks and permits, for a batch of keys. docs/architecture.md has the layout.
-- A whole script is this file, then migration.lua or oversight.lua, then batch.lua.
--
-- script.rs explains the arguments. An order is "free", or "VERB RULE MAX NUMBER FLAG". A value is
-- an id (format and token), a state (. alone, + others wait, - released but kept), a rule
-- (x plain, s shared, p permit) and a label; orders that need less send less.
--
-- An answer is 1 for done, 0 for not held, a fencing token, or a refusal "FREE_IN WAITED LABEL",
-- in milliseconds and with 0 for unknown.
--
-- There is no #!lua line, so that releases run even when the server is out of memory.

local KEYS, ARGV = KEYS, ARGV
local call, try, sub, match = redis.call, redis.pcall, string.sub, string.match
local root = ARGV[1]
local ID, STATE, RULE = 36, 37, 38
-- Key i has the order ARGV[orders[i]] and the value ARGV[values + i].
local orders, values = { string.byte(ARGV[4], 1, -1) }, #ARGV - #KEYS
local done, left = {}, #KEYS

-- The common case first: a key with one holder and nobody waiting needs no bookkeeping.

if left == 1 then
  if ARGV[5] == 'free' then
    local value = try('GET', KEYS[1])
    if type(value) == 'string' and sub(value, 1, STATE) == ARGV[6] and try('DEL', KEYS[1]) == 1 then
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
    left = left - mine
    if left == 0 then return done end
    for n = 1, mine do done[owners[n]] = 1 end
  end
end

local buried = root .. 'buried'
-- No key is named by the root alone, and a cluster refuses a missing key of a slot that it is moving.
local tombstones = try('EXISTS', buried, root)
local any_buried = tombstones ~= 0
if not any_buried then
  local last_order, millis
  for i = 1, #KEYS do
    local order = ARGV[orders[i]]
    if order ~= last_order then
      last_order, millis = order, match(order, '^try . %d+ (%d+)')
    end
    local set = millis and try('SET', KEYS[i], ARGV[values + i], 'NX', 'PX', millis)
    if set and set.ok then
      done[i], left = 1, left - 1
    end
  end
  if left == 0 then return {} end
end

-- Everything else.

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

-- Holders. A lone holder is the value of the key. Several are a sorted set by expiry and a hash of
-- labels, while the key holds a marker, so that other libraries see it as taken.

local function books(lock)
  local name = sub(lock.key, ARGV[2] + 1)
  lock.group, lock.labels = root .. 'group:' .. name, root .. 'labels:' .. name
  lock.queue, lock.places = root .. 'queue:' .. name, root .. 'places:' .. name
end

local function dismiss(lock, ids)
  lock.count = lock.count - call('ZREM', lock.group, unpack(ids))
  call('HDEL', lock.labels, unpack(ids))
  if lock.count == 0 then
    call('DEL', lock.key)
    lock.grouped, lock.lasts = false, nil
  end
end

local function open(key)
  local lock = { key = key, count = 1, rule = 'x' }
  local value = try('GET', key)
  if not value then
    lock.count = 0
  elseif value.err then
    if not match(value.err, 'WRONGTYPE') then error(value) end
    lock.not_text = true
  elseif sub(value, 1, #GROUP) == GROUP then
    books(lock)
    -- A marker without its set counts as another library's lock, and is left to expire.
    lock.split = moving
    local count = moving and 0 or call('ZCARD', lock.group)
    if count > 0 then
      lock.grouped, lock.count, lock.rule = true, count, sub(value, -1)
      repeat
        local expired = call('ZRANGEBYSCORE', lock.group, '-inf', now, 'LIMIT', 0, 256)
        if #expired > 0 then dismiss(lock, expired) end
      until #expired < 256
    end
  elseif sub(value, 1, 4) == 'cl1 ' and #value > RULE then
    lock.lone, lock.rule = value, sub(value, RULE, RULE)
  end
  return lock
end

local function holds(lock, id)
  if lock.grouped then return tonumber(call('ZSCORE', lock.group, id) or 0) > now end
  return lock.lone and sub(lock.lone, 1, ID) == id and sub(lock.lone, STATE, STATE) ~= '-'
end

local function fits(lock, rule, max)
  return lock.count == 0 or rule ~= 'x' and rule == lock.rule and (rule == 's' or lock.count < max)
end

local function set_state(lock, state)
  lock.lone = sub(lock.lone, 1, ID) .. state .. sub(lock.lone, RULE)
  call('SET', lock.key, lock.lone, 'KEEPTTL')
end

local function enrol(lock, id, label, millis)
  lock.count = lock.count + call('ZADD', lock.group, 'GT', now + millis, id)
  if label then call('HSET', lock.labels, id, label) end
  if millis > (lock.lasts or 0) then
    for _, key in ipairs({ lock.key, lock.group, lock.labels }) do extend(key, millis) end
    lock.lasts = millis
  end
end

local function form_group(lock)
  local lone, millis = lock.lone, math.max(call('PTTL', lock.key), 1)
  call('DEL', lock.group, lock.labels)
  lock.lone, lock.grouped, lock.count, lock.lasts = nil, true, 0, nil
  enrol(lock, sub(lone, 1, ID) .. (sub(lone, STATE, STATE) == '-' and '-' or ''), sub(lone, RULE + 1), millis)
  call('SET', lock.key, GROUP .. lock.rule, 'KEEPTTL')
end

-- Lets in a holder that fits, or prolongs one that is in already.
local function admit(lock, value, millis)
  local id = sub(value, 1, ID)
  if lock.count == 0 or lock.lone and holds(lock, id) then
    value = id .. (lock.waiting > 0 and '+' or '.') .. sub(value, RULE)
    call('SET', lock.key, value, 'PX', millis)
    lock.lone, lock.rule, lock.count = value, sub(value, RULE, RULE), 1
  else
    if lock.lone then form_group(lock) end
    enrol(lock, id, sub(value, RULE + 1), millis)
  end
end

-- Waiters: a sorted set by arrival, and a hash of their places.

local function open_queue(lock)
  if not lock.queue then books(lock) end
  lock.waiting = lock.waiting or moving and 0 or call('ZCARD', lock.queue)
end

local function place_of(lock, id)
  local packed = call('HGET', lock.places, id)
  return packed and { cmsgpack.unpack(packed) }
end

local function dequeue(lock, id)
  if lock.waiting > 0 and call('ZREM', lock.queue, id) > 0 then
    call('HDEL', lock.places, id)
    lock.waiting = lock.waiting - 1
  end
end

-- An inbox is "L" and a list, "C" and a channel, or "D" and a channel whose waiters may be handed
-- a lease directly. Failures are ignored: waiters also check in.
local function wake(inbox, message)
  local name = sub(inbox, 2)
  if sub(inbox, 1, 1) ~= 'L' then
    try('PUBLISH', name, message)
  elseif type(try('RPUSH', name, message)) == 'number' then
    try('PEXPIRE', name, PLACE_MS)
  end
end

-- Hands the lock to those at the head of the queue that fit. `asker` needs no message.
local function serve(lock, asker)
  while lock.waiting > 0 and (lock.count == 0 or lock.rule ~= 'x') do
    local id = call('ZRANGE', lock.queue, 0, 0)[1]
    local expires, joined, max, millis, inbox, value = unpack(place_of(lock, id) or { 0 })
    if expires > now and not fits(lock, sub(value, RULE, RULE), max) then return end
    dequeue(lock, id)
    -- One that got in past the queue keeps the lease that it has.
    if expires > now and not holds(lock, id) then
      -- A waiter that may have died since it asked gets a short claim, which it must confirm.
      local direct = sub(inbox, 1, 1) == 'D' and now - joined <= FRESH_MS
        and (try('PUBSUB', 'NUMSUB', sub(inbox, 2))[2] or 0) > 0
      admit(lock, value, direct and millis or expires - now)
      if id ~= asker then wake(inbox, (direct and 'G' or 'C') .. id .. lock.key) end
    end
  end
end

local function refusal(lock, waited)
  local free_in, label = -1, lock.lone and sub(lock.lone, RULE + 1)
  if lock.grouped then
    local first = call('ZRANGE', lock.group, 0, 0, 'WITHSCORES')
    free_in, label = first[2] - now, call('HGET', lock.labels, first[1])
  elseif lock.count > 0 then
    free_in = call('PTTL', lock.key)
  end
  return string.format('%.0f %.0f ', math.max(free_in + 1, 0), waited) .. (label or '')
end

-- The verbs.

local verbs = {}

-- `flag` is 0 for one try, and 1 to queue.
function verbs.ask(lock, value, rule, max, millis, flag)
  local id = sub(value, 1, ID)
  if is_buried(id) then return '0 0 ' end
  open_queue(lock)
  serve(lock, id)
  if holds(lock, id) or lock.waiting == 0 and fits(lock, rule, max) then
    admit(lock, value, millis)
    return 1
  end
  local joined = now
  if flag > 0 then
    if call('ZADD', lock.queue, 'NX', micros, id) == 1 then
      lock.waiting = lock.waiting + 1
    else
      joined = (place_of(lock, id) or {})[2] or now
    end
    call('HSET', lock.places, id, cmsgpack.pack(now + PLACE_MS, joined, max, millis, inbox, value))
    call('PEXPIRE', lock.queue, PLACE_MS)
    call('PEXPIRE', lock.places, PLACE_MS)
    if lock.lone and sub(lock.lone, STATE, STATE) == '.' then set_state(lock, '+') end
  end
  return refusal(lock, now - joined)
end
verbs.try = verbs.ask

-- `flag` is 1 if the value has the label of a call that has inherited the lease.
function verbs.renew(lock, value, _, _, millis, flag)
  local id = sub(value, 1, ID)
  if not holds(lock, id) or is_buried(id) then return 0 end
  if lock.grouped or flag == 1 then claim_memory() end
  if lock.grouped then
    enrol(lock, id, flag == 1 and sub(value, RULE + 1), millis)
    return 1
  end
  extend(lock.key, millis)
  if flag == 1 then
    lock.lone = match(lock.lone, '^%S+ %S+') .. match(value, '^%S+ %S+(.*)')
    call('SET', lock.key, lock.lone, 'KEEPTTL')
  end
  return 1
end

-- What `keep` leaves behind no longer answers to its id, so a late renewal cannot prolong it.
function verbs.release(lock, value, _, _, keep, flag)
  local id = sub(value, 1, ID)
  if keep > 0 then claim_memory() end
  open_queue(lock)
  local held = holds(lock, id)
  if not held then
    dequeue(lock, id)
  elseif lock.grouped then
    if keep > 0 then enrol(lock, id .. '-', call('HGET', lock.labels, id), keep) end
    dismiss(lock, { id })
  elseif keep > 0 then
    set_state(lock, '-')
    call('PEXPIRE', lock.key, keep)
  else
    call('DEL', lock.key)
    lock.lone, lock.count = nil, 0
  end
  if flag == 1 then bury(id, BURIED_MS) end
  serve(lock)
  return held and 1 or 0
end

local function next_fence(floor)
  local counter = root .. 'fence'
  local token = math.max(tonumber(call('GET', counter) or 0) + 1, micros, floor)
  -- The counter expires only after the clock has passed it.
  call('SET', counter, string.format('%.0f', token), 'PXAT', string.format('%.0f', token / 1000 + FENCE_MS))
  return token
end

function verbs.fence(lock, value, _, _, floor)
  return holds(lock, sub(value, 1, ID)) and next_fence(floor) or 0
end
