-- Revives whatever failed or was cancelled. What succeeded stays.
use(request.run)
if #request.meta > 0 and redis.call('EXISTS', KEY.PURSE .. run.id) == 1 then -- for the runs that it started
  redis.call('HSET', KEY.PURSE .. run.id, unpack(request.meta))
end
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
  for _, path in ipairs(redis.call('ZRANGE', key .. PART.ACTIVE, 0, 199)) do
    if read('steps', path).misfit and read('steps', path).state == 'ready' then -- every version tries it again
      leave_index(path, edit('steps', path))
      make_ready(path, read('steps', path))
    end
  end
  return reply({ outcome = status and 'ok' or 'unknown' })
end
redis.call('HSET', key, 'status', 'running')
redis.call('HDEL', key, 'ended', 'undone')
redis.call('ZREM', KEY.FINISHED, run.id)
count_payer(1)
emit('run_resumed', '')
decide()
signal('running')
if request.timeout then
  edit('scopes', '').timeout = request.timeout
end
revive('')
return reply({ outcome = 'ok' })
