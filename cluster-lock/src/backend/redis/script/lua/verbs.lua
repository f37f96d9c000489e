-- What a call can ask for.

local verbs = {}

-- `flag` is 0 for one try, and 1 to queue.
function verbs.ask(lock, value, rule, max, millis, flag)
  local id = sub(value, 1, ID)
  if paused then return paused end
  if is_buried(id) then return '0 0 ' end
  if lock.rule == 'd' then return -1 end
  open_queue(lock)
  serve(lock, id)
  if holds(lock, id) or lock.waiting == 0 and fits(lock, rule, max) then
    admit(lock, value, millis)
    return 1
  end
  local joined, rank, moved = now, 0, now
  if flag > 0 then
    if call('ZADD', lock.queue, 'NX', micros, id) == 1 then
      lock.waiting = lock.waiting + 1
    else
      local place = place_of(lock, id) or {}
      joined, rank = place[2] or now, tonumber(try('ZRANK', lock.queue, id)) or 0
      if rank == place[7] then moved = place[8] end
    end
    call('HSET', lock.places, id, cmsgpack.pack(now + PLACE_MS, joined, max, millis, inbox, value, rank, moved))
    call('PEXPIRE', lock.queue, PLACE_MS)
    call('PEXPIRE', lock.places, PLACE_MS)
    if lock.lone and sub(lock.lone, STATE, STATE) == '.' then set_state(lock, '+') end
    if tests_inbox ~= '' then wake(inbox, '?') end
  end
  -- A waiter that polls must be quick when its turn comes, and need not be while the queue stands.
  return refusal(lock, math.max(2 * rank, (now - moved) / 4))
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
-- `rule` is "d" to mark the key done for that time.
function verbs.release(lock, value, rule, cooldown, keep, flag)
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
    if rule == 'd' then lock.rule = rule end
    set_state(lock, '-')
    call('PEXPIRE', lock.key, keep)
    unrecord(lock.key)
  else
    free(lock)
  end
  if held and keep > 0 then
    record(lock.key, keep)
    if cooldown > 0 and not moving and cooldown > call('PTTL', cooldown_of(lock)) then
      call('SET', cooldown_of(lock), '', 'PX', cooldown)
    end
    -- No message follows when the key expires, so the first waiter has to learn when that is.
    -- That it is done concerns them all.
    alert(lock, rule == 'd' and lock.waiting or 1)
  end
  if flag == 1 then bury(id, BURIED_MS) end
  serve(lock)
  return held and 1 or 0
end

local function next_fence(floor)
  local counter = root .. 'fence'
  local token = math.max((tonumber(call('GET', counter) or 0) or 0) + 1, micros, floor)
  -- The counter expires only after the clock has passed it.
  call('SET', counter, string.format('%.0f', token), 'PX', string.format('%.0f', token / 1000 - now + FENCE_MS))
  return token
end

function verbs.fence(lock, value, _, _, floor)
  return holds(lock, sub(value, 1, ID)) and next_fence(floor) or 0
end
