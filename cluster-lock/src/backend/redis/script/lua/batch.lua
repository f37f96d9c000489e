
-- The end of every script on locks: each order goes to its verb.

local locks, parsed = {}, { free = { verbs.release, 'x', 0, 0, 0 }, check = { verbs.renew, 'x', 0, CHECK_MS, 0 } }

local function run(i)
  local key, text = KEYS[i], ARGV[orders[i]]
  local order = parsed[text]
  if not order then
    local verb, rule, max, number, flag = match((text:gsub('^lease (%d+)', 'renew x 0 %1 0')), '^(%a+) (.) (%d+) (%d+) (%d)$')
    order = { verbs[verb], rule, tonumber(max), tonumber(number), tonumber(flag) }
    parsed[text] = order
  end
  locks[key] = locks[key] or open(key)
  return order[1](locks[key], ARGV[values + i], unpack(order, 2))
end

-- One key's failure must not spoil the batch.
local all_done = true
for i = 1, #KEYS do
  if not done[i] then
    local ok, result = pcall(run, i)
    if not ok then
      locks[KEYS[i]] = nil
      result = '-' .. tostring(type(result) == 'table' and result.err or result)
    end
    done[i], all_done = result, all_done and result == 1
  end
end
if evicted_ms then try('ZREMRANGEBYSCORE', marker, 0, now) end
return all_done and {} or done
