-- What a call can ask for.

local verbs = {}

-- `flag` is 0 for one try, and 1 to queue.
function verbs.ask(lock, value, rule, max, millis, flag)
  local id = sub(value, 1, ID)
  if paused then return paused end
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

function verbs.gate() return paused or 0 end

-- `flag` is 1 if the value has the label of a call that has inherited the lease.
function verbs.renew(lock, value, _, _, millis, flag)
  local id = sub(value, 1, ID)
  if not holds(lock, id) or is_buried(id) then return 0 end
  extend(lock.key, millis)
  record(lock.key, millis)
  if lock.grouped then
    enrol(lock, id, flag == 1 and sub(value, RULE + 1), millis)
  elseif flag == 1 then
    lock.lone = match(lock.lone, '^%S+ %S+') .. match(value, '^%S+ %S+(.*)')
    call('SET', lock.key, lock.lone, 'KEEPTTL')
  end
  -- The record protects the holder only in the marker that others read.
  return evicted_ms and paused == '!' and paused or 1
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
    unrecord(lock.key)
  else
    call('DEL', lock.key)
    unrecord(lock.key)
    lock.lone, lock.count = nil, 0
  end
  if held and keep > 0 then record(lock.key, keep) end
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
