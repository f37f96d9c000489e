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

-- An inbox is "L" and a list, or another letter and a channel. The waiters of "E" may start on a
-- claim without confirming it. Failures are ignored: waiters also check in.
local function wake(inbox, message)
  local name = sub(inbox, 2)
  if sub(inbox, 1, 1) ~= 'L' then
    try('PUBLISH', name, message)
  elseif try('RPUSH', name, message) == 1 then
    try('PEXPIRE', name, PLACE_MS)
  end
end

-- Has the first `count` waiters ask again.
local function alert(lock, count)
  for _, id in ipairs(lock.waiting > 0 and call('ZRANGE', lock.queue, 0, count - 1) or {}) do
    local place = place_of(lock, id)
    if place then wake(place[5], 'C' .. id .. lock.key) end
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
      -- The waiter may have died or frozen, so it gets only a short claim. One that asked a moment
      -- ago may start on that.
      local direct = not paused and sub(inbox, 1, 1) == 'E' and now - joined <= FRESH_MS
      admit(lock, value, direct and math.min(millis, PLACE_MS) or expires - now)
      if id ~= asker then wake(inbox, (direct and 'G' or 'C') .. id .. lock.key) end
    end
  end
end

local function refusal(lock, poll_in)
  local free_in, label = -1, lock.lone and sub(lock.lone, RULE + 1)
  if lock.grouped then
    local first = call('ZRANGE', lock.group, 0, 0, 'WITHSCORES')
    free_in, label = first[2] - now, call('HGET', lock.labels, first[1])
  elseif lock.count > 0 then
    free_in = lock.closed_for or call('PTTL', lock.key)
  end
  return string.format('%.0f %.0f ', math.max(free_in + 1, 0), poll_in) .. (label or '')
end
