-- Reads quotas, and gives units back. It is a script of its own so that a check does not pay for it.
--
-- An order is "ALGORITHM PER LIMIT UNITS". An answer is two packed doubles: the units in use
-- afterwards, and the time until all are back. rate.lua explains the values.

local ALL = 4294967295

-- An algorithm returns the units in use, when all are back and the new value, or nil if none is in use.

-- The newest slices are emptied first, and the newest that is left becomes the head.
local function window(value, rule, ends, units, used)
  local oldest, past_newest = HEAD_SIZE + 1, #value + 1
  while oldest < #value do
    local slice_ends, slice_units = unpack_at(SLICE, value, oldest)
    if slice_ends > now then break end
    used, oldest = used - slice_units, oldest + SLICE_SIZE
  end

  local owed = rule.units
  used = used - owed
  if used <= 0 then return nil end
  while owed >= units do
    owed, past_newest = owed - units, past_newest - SLICE_SIZE
    ends, units = unpack_at(SLICE, value, past_newest)
  end
  return used, ends, pack(HEAD, ends, units - owed, used) .. string.sub(value, oldest, past_newest - 1)
end

local function bucket(_, rule, ends, since, debt)
  debt = debt - math.max(now - since, 0) * rule.limit - rule.units * rule.per
  if debt <= 0 then return nil end
  ends = math.min(ends, now + ceil(debt / rule.limit))
  return ceil(debt / rule.per), ends, pack(HEAD, ends, now, debt)
end

local function parse(order)
  local name, per, limit, units = string.match(order, '(%l+) (%d+) (%d+) (%d+)')
  return {
    algorithm = name == 'bucket' and bucket or window,
    per = tonumber(per),
    step = math.floor(per / 100),
    limit = tonumber(limit),
    units = tonumber(units),
  }
end

local function apply(key, rule)
  -- A reset does not read the value, so it clears a damaged one too.
  local value = rule.units < ALL and call('GET', key) or ''
  local used, ends, rest
  if #value >= HEAD_SIZE and unpack_at(HEAD, value) > now then
    used, ends, rest = rule.algorithm(value, rule, unpack_at(HEAD, value))
  end
  if rule.units > 0 then
    if used then replace(key, rest, ends - ends % rule.step + rule.step) else call('DEL', key) end
  end
  return pack('>dd', used or 0, (ends or now) - now)
end
