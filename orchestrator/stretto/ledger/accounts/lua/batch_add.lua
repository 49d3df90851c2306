-- Queues an admitted call for a batch. From now on its reservation outlives the attempt.
use(request.run)
if not holds(request.path, request.fence) then
  return reply({ outcome = 'stale' })
end
local call = find_call(request.id)
if call then -- or our reply was lost
  store()
  redis.call('HDEL', key .. PART.CALLS, request.id)
  redis.call('ZREM', KEY.CALLS, call_name(request.id, call.alias))
  redis.call('SREM', KEY.SLOTS .. call.alias, member(request.id))
  redis.call('SADD', key .. PART.BATCHED, request.id)
  queue_item(request.item, {
    run = run.id,
    field = request.fields[1],
    size = request.size,
    call_id = request.id,
    call = call,
    private = request.private,
  })
  emit('task_batched', request.path, { model = call.alias })
end
return reply({ outcome = 'ok' })
