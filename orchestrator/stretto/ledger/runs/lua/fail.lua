-- Ends a step in failure. A skipped `output=` task fails its scope in the same way.
local step = held()
if not step then
  return reply({ outcome = 'stale' })
end
store()
forget()
if request.undone then
  redis.call('HSET', key, 'undone', request.undone)
end
if step.cancelling and request.error.kind == 'Cancelled' then
  cancel(request.path, step)
else
  fail(request.path, step, request.error, step.skip and 'skipped')
end
return reply({ outcome = 'ok' })
