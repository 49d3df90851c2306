-- Writes journal entries or an event for an attempt. A stale one writes nothing.
use(request.run)
if not holds(request.path, request.fence) then
  return reply({ outcome = 'stale' })
end
store_with_event()
return reply({ outcome = 'ok' })
