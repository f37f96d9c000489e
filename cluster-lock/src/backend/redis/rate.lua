-- Spends from rate limits, on the server's clock. Times are in microseconds.
--
-- Call i is KEYS[i], ARGV[2i+2] = "ALGORITHM PER LIMIT BURST" and ARGV[2i+3] = its cost.
-- If it is admitted, its reply is two packed doubles: the units left, and the time until
-- all are back. If it is refused, its reply is an integer: the time to wait.
--
-- A key is read once and written at most once, however many calls name it. Its value
-- begins with a head of three doubles. The first is `ends`: from then on it is void.

local KEYS, ARGV = KEYS, ARGV
local pack, unpack_at, try = struct.pack, struct.unpack, redis.pcall
local ceil, floor, max, min, type = math.ceil, math.floor, math.max, math.min, type
local HEAD, HEAD_SIZE, SLICE, SLICE_SIZE = '>ddd', 24, '>dI4', 12
local ADMITTED = '>dd'

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

local rules = {} -- by call
local following = {} -- by call: the next call on the same key
local replies = {}

-- Time is cut into steps of a hundredth of `per`. A key expires at the end of the step
-- that holds its `ends`, so most writes change only the head and leave the TTL alone.
local function step_end(ends, step)
  return ends - ends % step + step
end

local function replace(key, value, expiry)
  return try('SET', key, value, 'PXAT', string.format('%.0f', ceil(expiry / 1000)))
end

-- Each algorithm answers call i and all that follow it, and returns the result of its write.

-- A window counts slices of units, each until its own end. The head is the newest slice
-- (ends, units) and the sum of all slices. The older ones follow, from the oldest on.
-- A fixed window is one slice. A sliding one has a slice for each step, which counts
-- from its last call.
local function window(i, key, value)
  local ends, units, stored = 0, 0, 0
  if value then ends, units, stored = unpack_at(HEAD, value) end
  if ends <= now then value, ends, units, stored = '', 0, 0, 0 end

  local used, oldest = stored, HEAD_SIZE + 1
  while oldest < #value do
    local slice_ends, slice_units = unpack_at(SLICE, value, oldest)
    if slice_ends > now then break end
    used, oldest = used - slice_units, oldest + SLICE_SIZE
  end

  local rule, spent, renewed = rules[i], 0, ends
  if rule.slides or ends == 0 then renewed = max(ends, now + rule.per) end
  local expiry = step_end(renewed, rule.step)
  local joins_newest = expiry - rule.step <= ends

  repeat
    local cost = ARGV[2 * i + 3] + 0
    local left = rules[i].limit - used - spent - cost
    if left >= 0 then
      spent = spent + cost
      replies[i] = pack(ADMITTED, left, renewed - now)
    else
      local at, frees = oldest, now
      while left < 0 and at < #value do
        local slice_ends, slice_units = unpack_at(SLICE, value, at)
        left, frees, at = left + slice_units, slice_ends, at + SLICE_SIZE
      end
      if left < 0 then
        local newest_is_enough = left + units >= 0 and not (joins_newest and spent > 0)
        frees = newest_is_enough and ends or renewed
      end
      replies[i] = frees - now
    end
    i = following[i]
  until not i

  if spent == 0 then return end
  if joins_newest then
    return try('SETRANGE', key, '0', pack(HEAD, renewed, units + spent, stored + spent))
  end
  local older = units > 0 and string.sub(value, oldest) .. pack(SLICE, ends, units) or ''
  return replace(key, pack(HEAD, renewed, spent, used + spent) .. older, expiry)
end

-- A bucket is GCRA, counted in debt: a unit adds `per` and each microsecond pays off
-- `limit`, so no rate is rounded. The head is (ends, since, debt).
local function bucket(i, key, value)
  local ends, since, debt = 0, now, 0
  if value then ends, since, debt = unpack_at(HEAD, value) end
  if ends <= now then debt = 0 end

  local rule, renewed, spent = nil, ends, false
  repeat
    rule = rules[i]
    local owed = max(debt - max(now - since, 0) * rule.limit, 0) + ARGV[2 * i + 3] * rule.per
    local room = rule.burst * rule.per - owed
    if room >= 0 then
      renewed, since, debt, spent = now + ceil(owed / rule.limit), now, owed, true
      replies[i] = pack(ADMITTED, floor(room / rule.per), renewed - now)
    else
      replies[i] = min(ceil(-room / rule.limit), renewed - now)
    end
    i = following[i]
  until not i

  if not spent then return end
  local head, expiry = pack(HEAD, renewed, since, debt), step_end(renewed, rule.step)
  if expiry == step_end(ends, rule.step) then
    return try('SETRANGE', key, '0', head)
  end
  return replace(key, head, expiry)
end

local function parse(text)
  local name, per, limit, burst = string.match(text, '(%l+) (%d+) (%d+) (%d+)')
  return {
    algorithm = name == 'bucket' and bucket or window,
    slides = name == 'sliding',
    per = tonumber(per),
    step = floor(per / 100),
    limit = tonumber(limit),
    burst = tonumber(burst),
  }
end

local parsed, latest, repeats = {}, {}, {}
for i = 1, #KEYS do
  local key, text = KEYS[i], ARGV[2 * i + 2]
  parsed[text] = parsed[text] or parse(text)
  rules[i] = parsed[text]
  if latest[key] then following[latest[key]], repeats[i] = i, true end
  latest[key] = i
end

local values = redis.call('MGET', unpack(KEYS))
for i = 1, #KEYS do
  if not repeats[i] then
    -- What is too short to be a state was not written here, and is replaced.
    local value = values[i] and #values[i] >= HEAD_SIZE and values[i]
    local ok, outcome = pcall(rules[i].algorithm, i, KEYS[i], value)
    local failure = type(outcome) == 'table' and outcome.err or not ok and outcome
    -- Nothing was charged, so none of this key's answers stands.
    local call = failure and i
    while call do
      replies[call], call = '-' .. failure, following[call]
    end
  end
end
return replies
