-- Finds this server's marker, or else writes it and so begins the restart pause.
--
-- The marker is a sorted set that never expires. One member is the bytes FF FF and the server's
-- identity, and another, for clients that cannot read an identity, is those two bytes alone. Their
-- score is minus the time at which bodies may start, or -1 once that has passed. On a server that
-- may evict, each held key is a member too, with the time until which it stays closed if it vanishes.

local head, tail, candidates, others, identity, pause = unpack(ARGV)
local try = redis.pcall

-- In a cluster each primary has a marker in one of its slots. A string of tags names some of those.
local function keys(tags)
  local list = {}
  for i = 1, #tags, 2 do list[#list + 1] = head .. '{' .. string.sub(tags, i, i + 1) .. '}' .. tail end
  return list
end

-- Under a prefix with a hash tag, the plain name is in the slot of every key. It is the last resort,
-- for a service or a user whose scripts can reach no other.
local homes, valid = keys(candidates), {}
if #homes == 0 or tail:find('^{[^}]+}') then homes[#homes + 1] = head .. tail end
for _, key in ipairs(homes) do
  local score = try('ZSCORE', key, identity)
  if tonumber(score) then valid[#valid + 1] = key end
  -- A client that may not read the marker would start a new pause at each try.
  if type(score) == 'table' and not score.err:find('WRONGTYPE') and try('EXISTS', key) == 1 then return score end
end
if #valid == 1 then
  -- A replica has the marker too, and must not pass for the primary.
  redis.call('ZREM', valid[1], '')
  return valid[1]
end

-- All clients must record their keys in the same marker, so no other may stay.
for _, key in ipairs(keys(others)) do try('DEL', key) end
for _, key in ipairs(homes) do try('DEL', key) end
local time, written = read_time()
local score = string.format('%.0f', -(time[1] * 1000 + time[2] / 1000 + pause + 1))
for _, key in ipairs(homes) do
  written = try('ZADD', key, score, identity, score, '\255\255')
  if type(written) == 'number' then return key end
end
return written
