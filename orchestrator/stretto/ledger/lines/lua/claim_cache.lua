-- Names the step that holds a cache entry, or gives the entry to the step that asks. Each tenant has its own.
use(request.run)
if not holds(request.path, request.fence) then
  return reply({ outcome = 'stale' })
end
local entry = KEY.CACHE .. request.digest .. (redis.call('HGET', key, 'tenant') or '')
local holder = redis.call('GET', entry)
if holder and holder ~= member(request.path) and holder ~= request.unusable then
  return reply({ outcome = 'ok', holder = { holder:match('^([^|]*)|(.*)$') } })
end
redis.call('SET', entry, member(request.path), 'PX', request.lifetime)
return reply({ outcome = 'ok' })
