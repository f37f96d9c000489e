-- Tries each command that the other scripts use, on a key of its own, and returns those that are
-- refused. A command that meets a key of the wrong type, or a server in trouble, is not.

local key = ARGV[1] .. 'probe'
local commands = {
  { 'SET', key, '', 'PX', 1000 }, { 'PEXPIRE', key, 1000 }, { 'PTTL', key }, { 'GET', key }, { 'MGET', key },
  { 'GETRANGE', key, 0, 0 }, { 'SETRANGE', key, 0, '' },
  { 'EXISTS', key }, { 'TIME' }, { 'HDEL', key, '' }, { 'HGET', key, '' }, { 'HSET', key, '', '' },
  { 'ZADD', key, 0, '' }, { 'ZCARD', key }, { 'ZRANGE', key, 0, 0 }, { 'ZRANGEBYSCORE', key, 0, 0 },
  { 'ZREM', key, '' }, { 'ZREMRANGEBYSCORE', key, 0, 0 }, { 'ZSCORE', key, '' }, { 'DEL', key },
  { 'PUBLISH', key, '' },
}

local denied = {}
for _, command in ipairs(commands) do
  local reply = redis.pcall(unpack(command))
  local problem = type(reply) == 'table' and reply.err or ''
  for _, words in ipairs({ 'NOPERM', 'ACL', 'The user', 'Unknown', 'not allowed' }) do
    if problem:find(words) or command[1] == 'PUBLISH' and problem ~= '' then
      denied[#denied + 1] = command[1]:lower()
      break
    end
  end
end
return { denied }
