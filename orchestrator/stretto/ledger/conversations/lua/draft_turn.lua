-- Writes a part of an attempt's draft. A conversation that was deleted meanwhile gets nothing.
use(request.run)
if not holds(request.path, request.fence) then
  return reply({ outcome = 'stale' })
end
local draft = draft_key(member(request.path))
if redis.call('EXISTS', draft) == 1 then
  redis.call('HSET', draft, request.name, request.part)
end
return reply({ outcome = 'ok' })
