-- The verbs of an operator.

-- The first `most` holders, each as its id, its time left (-1 for none) and its label. The id of a
-- call that has returned ends in "-", and that of another library's lock is empty.
local function holders(lock, most)
  local list = {}
  if lock.grouped then
    local ends = call('ZRANGEBYSCORE', lock.group, now + 1, '+inf', 'WITHSCORES', 'LIMIT', 0, most)
    for i = 1, #ends, 2 do
      list[#list + 1] = { ends[i], tonumber(ends[i + 1]) - now, call('HGET', lock.labels, ends[i]) or '' }
    end
  elseif lock.count > 0 then
    local lone = lock.lone or ''
    list[1] = { sub(lone, 1, ID) .. (sub(lone, STATE, STATE) == '-' and '-' or ''), lock.closed_for or call('PTTL', lock.key), sub(lone, RULE + 1) }
  end
  return list
end

-- `flag` says which keys of others count: 0 none, 1 strings that expire, 2 all.
function verbs.inspect(lock, _, _, _, most, flag)
  local held, waiting = holders(lock, most), {}
  if held[1] and held[1][1] == '' and flag < 2 and (flag == 0 or lock.not_text or held[1][2] < 0) then held = {} end
  open_queue(lock)
  for _, id in ipairs(lock.waiting > 0 and call('ZRANGE', lock.queue, 0, most - 1) or {}) do
    local place = place_of(lock, id)
    if place and place[1] > now then waiting[#waiting + 1] = { place[2], sub(place[6], RULE + 1) } end
  end
  return { lock.rule, held, waiting }
end

-- Cuts what is kept for a call that has ended down to `cooldown`.
local function clear(lock, id, cooldown)
  if lock.grouped then
    if cooldown > 0 then call('ZADD', lock.group, now + cooldown, id) else dismiss(lock, { id }) end
  elseif cooldown > 0 then
    lock.rule = lock.rule == 'd' and 'x' or lock.rule
    set_state(lock, '-')
    call('PEXPIRE', lock.key, cooldown)
  else
    free(lock)
  end
end

function verbs.revoke(lock, _, _, _, most)
  if moving then postpone() end
  local held, rule, cooldown = holders(lock, -1), lock.rule, call('PTTL', cooldown_of(lock))
  for _, holder in ipairs(held) do
    if #holder[1] == ID then bury(holder[1], math.max(holder[2], 0) + 1) end
    -- A last second may be a cooldown that went unrecorded, because its slot was being moved.
    if #holder[1] > ID and holder[2] > math.max(cooldown, 1000) then clear(lock, holder[1], cooldown) end
  end
  open_queue(lock)
  serve(lock)
  return { rule, { unpack(held, 1, math.min(#held, most)) }, {} }
end
