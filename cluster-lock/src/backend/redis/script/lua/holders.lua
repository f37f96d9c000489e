-- Holders. A lone holder is the value of the key. Several are a sorted set by expiry and a hash of
-- labels, while the key holds a placeholder, so that other libraries see it as taken.

local function books(lock)
  local name = sub(lock.key, ARGV[2] + 1)
  lock.group, lock.labels = root .. 'group:' .. name, root .. 'labels:' .. name
  lock.queue, lock.places = root .. 'queue:' .. name, root .. 'places:' .. name
end

-- This key lasts as long as the longest cooldown on the lock, which tells that from `at_least`.
local function cooldown_of(lock)
  return root .. 'cooldown:' .. sub(lock.key, ARGV[2] + 1)
end

local function dismiss(lock, ids)
  lock.count = lock.count - call('ZREM', lock.group, unpack(ids))
  call('HDEL', lock.labels, unpack(ids))
  if lock.count == 0 then
    call('DEL', lock.key)
    unrecord(lock.key)
    lock.grouped, lock.lasts = false, nil
  end
end

local function open(key)
  local lock = { key = key, count = 1, rule = 'x' }
  local value = try('GET', key)
  if not value then
    -- An evicted key counts as another library's lock, until its holders have stopped.
    local closed_for = evicted_ms and (tonumber(try('ZSCORE', marker, key)) or 0) - now or 0
    if closed_for > 0 then lock.closed_for = closed_for else lock.count = 0 end
  elseif value.err then
    if not match(value.err, 'WRONGTYPE') then error(value) end
    lock.not_text = true
  elseif sub(value, 1, #GROUP) == GROUP then
    books(lock)
    -- A placeholder without its set counts as another library's lock, and is left to expire.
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

local function free(lock)
  call('DEL', lock.key)
  unrecord(lock.key)
  lock.lone, lock.count = nil, 0
end

local function set_state(lock, state)
  lock.lone = sub(lock.lone, 1, ID) .. state .. lock.rule .. sub(lock.lone, RULE + 1)
  call('SET', lock.key, lock.lone, 'KEEPTTL')
end

local function enrol(lock, id, label, millis)
  lock.count = lock.count + raise(call, lock.group, now + millis, id)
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
  record(lock.key, millis)
end
