-- Revives whatever failed or was cancelled. What succeeded stays.
use(request.run)
local archived = read_summary(run.id)
if archived then
  return reply({ outcome = archived.expiring and 'unknown' or STOPPED[archived.status] and 'archived' or 'ok' })
elseif redis.call('HEXISTS', key, 'expiring') == 1 then
  return reply({ outcome = 'unknown' })
end
if redis.call('HEXISTS', key, 'damaged') == 1 then
  return reply({ outcome = 'damaged' })
end
local status = redis.call('HGET', key, 'status')
local undone = STOPPED[status] and not request.force and redis.call('HGET', key, 'undone')
if undone then
  return reply({ outcome = 'undone', undone = undone })
end
if status and #request.meta > 0 then
  redis.call('HSET', key, unpack(request.meta))
end
if status == 'running' and read('scopes', '').ending then
  return reply({ outcome = 'ending' })
elseif status == 'running' and read('scopes', '').cancel_requested then
  return reply({ outcome = 'cancelling' })
elseif not STOPPED[status] then
  return reply({ outcome = status and 'ok' or 'unknown' })
end
redis.call('HSET', key, 'status', 'running')
redis.call('HDEL', key, 'ended', 'undone')
redis.call('ZREM', KEY.FINISHED, run.id)
emit('run_resumed', '')
decide()
signal('running')
if request.timeout then
  edit('scopes', '').timeout = request.timeout
end
revive('')
return reply({ outcome = 'ok' })
