-- What each of these runs, which have not ended, is doing. It changes nothing.
local BY_WAIT = { signal = 'waiting', sleep = 'sleeping', turn = 'queued' }

local function status()
  if redis.call('EXISTS', key .. PART.QUESTIONS) == 1 then
    return 'waiting'
  elseif redis.call('EXISTS', key .. PART.PARKED) == 1 then
    return 'queued'
  end
  local wait = redis.call('ZRANGE', key .. PART.WAITS, 0, 0)[1]
  return wait and is_at_rest() and BY_WAIT[wait:match('^%a+')] or 'running'
end

local statuses = {}
for n, id in ipairs(request.runs) do
  use(id)
  statuses[n] = status()
end
return reply({ statuses = statuses })
