-- Puts an archived run's staged parts in place, all at once.
use(request.run)
local archived = read_summary(run.id)
if not archived or archived.expiring or archived.version ~= request.version then
  return reply({ outcome = 'stale' })
end
for part, size in pairs(request.sizes) do
  if size_of(KEY.STAGING .. request.staging .. ':' .. part) ~= size then
    return reply({ outcome = 'incomplete' })
  end
end
redis.call('HDEL', KEY.ARCHIVED, run.id)
for part in pairs(request.sizes) do
  redis.call('RENAME', KEY.STAGING .. request.staging .. ':' .. part, key .. ':' .. part)
  redis.call('PERSIST', key .. ':' .. part)
end
redis.call('HSET', key, unpack(request.meta))
redis.call('HSET', key, 'restored', request.version)
redis.call('ZADD', KEY.RESIDENT .. (archived.tenant or ''), 1, run.id)
redis.call('ZADD', KEY.FINISHED, archived.ended, run.id)
redis.call('ZADD', KEY.UNARCHIVED, now + 1000, run.id) -- in case the resume never comes
return reply({ outcome = 'ok' })
