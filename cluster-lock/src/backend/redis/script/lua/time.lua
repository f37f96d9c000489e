-- Some services refuse TIME, in words that do not name it.

local function read_time()
  local time = redis.pcall('TIME')
  if time.err then error({ err = time.err .. '; a script has to run TIME, so allow that or use a service that does' }) end
  return time
end

