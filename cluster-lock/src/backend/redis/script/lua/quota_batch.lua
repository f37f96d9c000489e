
-- Runs `apply` for each key, with its order as `parse` reads it. call.rs explains the arguments.

-- One key's failure must not spoil the batch.
local KEYS, pcall = KEYS, pcall
local orders, rules, answers, failed = { string.byte(ARGV[4], 1, -1) }, {}, {}, false
for i = 1, #KEYS do
  local order = orders[i]
  rules[order] = rules[order] or parse(ARGV[order])
  local ok, answer = pcall(apply, KEYS[i], rules[order])
  if not ok then
    failed, answer = true, '-' .. tostring(type(answer) == 'table' and answer.err or answer)
  end
  answers[i] = answer
end
return failed and answers or table.concat(answers)
