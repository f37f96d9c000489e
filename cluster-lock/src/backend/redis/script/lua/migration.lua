-- While a cluster moves a slot, each of its keys is on the old owner or on the new one. A script
-- can trust only the key that it was called for, and must create no other: one that exists on both
-- sides stops the migration. So a lone holder is served as ever, and waiters poll. A renewal in a
-- group and a fencing token take several calls, each for one key. Joining or leaving a group has
-- to wait until the slot has arrived.

local POLL_MS = 25

-- Has the client call again, for another key.
local function follow(key, verb, number, value)
  return { { ok = 'NEXT' }, key, string.format('%s x 0 %.0f 0', verb, number), value }
end

local function is_member(group, id)
  return tonumber(call('ZSCORE', group.key, id) or 0) > now
end

-- The later steps, which may find the slot at rest again.

function verbs.prolong(group, id, _, _, millis)
  if not is_member(group, id) or is_buried(id) then return 0 end
  extend(group.key, millis)
  raise(call, group.key, now + millis, id)
  return 1
end

-- The token is drawn first, and stands only if the lease is still held afterwards.
function verbs.draw(_, value, _, _, floor)
  return follow(sub(value, ID + 1), 'vouch', next_fence(floor), sub(value, 1, ID))
end

function verbs.vouch(lock, id, _, _, token)
  if lock.split then return follow(lock.group, 'attest', token, id) end
  return holds(lock, id) and token or 0
end

function verbs.attest(group, id, _, _, token)
  return is_member(group, id) and token or 0
end

if moving then
  local ask, renew, release = verbs.ask, verbs.renew, verbs.release

  function verbs.ask(lock, value, rule, max, millis)
    local joins = lock.count > 0 and not holds(lock, sub(value, 1, ID)) and fits(lock, rule, max)
    if joins or lock.split and rule ~= 'x' then postpone() end
    local answer = ask(lock, value, rule, max, millis, 0)
    return (type(answer) == 'number' or paused) and answer or POLL_MS .. match(answer, ' .*')
  end
  verbs.try = verbs.ask

  function verbs.renew(lock, value, rule, max, millis, flag)
    if not lock.split then return renew(lock, value, rule, max, millis, flag) end
    extend(lock.key, millis)
    record(lock.key, millis)
    return evicted_ms and paused == '!' and paused or follow(lock.group, 'prolong', millis, sub(value, 1, ID))
  end

  function verbs.release(lock, ...)
    if lock.split then postpone() end
    return release(lock, ...)
  end

  function verbs.fence(lock, value, _, _, floor)
    return follow(root .. 'fence', 'draw', floor, sub(value, 1, ID) .. lock.key)
  end
end
