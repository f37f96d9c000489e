-- Spends from quotas.
--
-- An order is "ALGORITHM PER LIMIT BURST COST CALLS". An answer is four packed doubles: the calls
-- admitted, the units left, the time until all are back, and the time that the other calls have to wait.

-- Lua spends time on every byte that it reads, so most calls read only the head and three slices.
local PEEK_SIZE, PEEK_END = 60, '59'

-- An algorithm returns the units left and the time until all are back, or nil and the time to wait.

-- A window counts slices of units, each until its own end. The head is the newest slice
-- (ends, units) and the sum of all slices. The older ones follow, from the oldest on.
-- A fixed window is one slice. A sliding one has a slice for each step, which counts
-- from its last call.
local function window(key, value, rule, cost)
  local ends, units, stored = 0, 0, 0
  if #value >= HEAD_SIZE then ends, units, stored = unpack_at(HEAD, value) end
  if ends <= now then value, ends, units, stored = '', 0, 0, 0 end

  local used, oldest = stored, HEAD_SIZE + 1
  while oldest < #value do
    local slice_ends, slice_units = unpack_at(SLICE, value, oldest)
    if slice_ends > now then break end
    used, oldest = used - slice_units, oldest + SLICE_SIZE
    if oldest == PEEK_SIZE + 1 then value = call('GET', key) end
  end

  local step, renewed = rule.step, now + rule.per
  if ends > renewed or ends > 0 and not rule.slides then renewed = ends end
  local left, step_start = rule.limit - used - cost, renewed - renewed % step
  if left >= 0 and step_start <= ends then
    call('SETRANGE', key, '0', pack(HEAD, renewed, units + cost, stored + cost))
    return left, renewed - now
  end

  if left >= 0 then
    if #value == PEEK_SIZE then value = call('GET', key) end
    local older = units > 0 and string.sub(value, oldest) .. pack(SLICE, ends, units) or ''
    replace(key, pack(HEAD, renewed, cost, used + cost) .. older, step_start + step)
    return left, renewed - now
  end

  while oldest < #value do
    local slice_ends, slice_units = unpack_at(SLICE, value, oldest)
    left, oldest = left + slice_units, oldest + SLICE_SIZE
    if left >= 0 then return nil, slice_ends - now end
    if oldest == PEEK_SIZE + 1 then value = call('GET', key) end
  end
  return nil, ends - now
end

-- A bucket is GCRA, counted in debt: a unit adds `per` and each microsecond pays off
-- `limit`, so no rate is rounded. The head is (ends, since, debt).
local function bucket(key, value, rule, cost)
  local ends, since, debt = 0, now, 0
  if #value >= HEAD_SIZE then ends, since, debt = unpack_at(HEAD, value) end
  if now > since then debt = debt - (now - since) * rule.limit end
  if ends <= now or debt < 0 then debt = 0 end

  local per, step = rule.per, rule.step
  debt = debt + cost * per
  local room = rule.burst * per - debt
  if room < 0 then return nil, math.min(ceil(-room / rule.limit), ends - now) end

  local renewed = now + ceil(debt / rule.limit)
  local head, step_start = pack(HEAD, renewed, now, debt), renewed - renewed % step
  if step_start == ends - ends % step then
    call('SETRANGE', key, '0', head)
  else
    replace(key, head, step_start + step)
  end
  return math.floor(room / per), renewed - now
end

local function parse(order)
  local name, per, limit, burst, cost, calls = string.match(order, '(%l+) (%d+) (%d+) (%d+) (%d+) (%d+)')
  return {
    algorithm = name == 'bucket' and bucket or window,
    slides = name == 'sliding',
    per = tonumber(per),
    step = math.floor(per / 100),
    limit = tonumber(limit),
    burst = tonumber(burst),
    cost = tonumber(cost),
    calls = tonumber(calls),
  }
end

-- The first call tells how many more fit, and the one after those is refused.
local function apply(key, rule)
  local admitted, left, resets, calls = 0, 0, 0, 1
  while true do
    local rest, span = rule.algorithm(key, call('GETRANGE', key, '0', PEEK_END) or '', rule, calls * rule.cost)
    if not rest then return pack('>dddd', admitted, left, resets, span) end
    admitted, left, resets = admitted + calls, rest, span
    if admitted == rule.calls then return pack('>dddd', admitted, left, resets, 0) end
    calls = math.max(math.min(rule.calls - admitted, math.floor(left / rule.cost)), 1)
  end
end
