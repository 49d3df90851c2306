-- Ends a step in failure. A skipped `output=` task fails its scope in the same way.
local step = held()
if not step then
  return reply({ outcome = 'stale' })
end
store()
forget()
fail(request.path, step, request.error, step.skip and 'skipped')
return reply({ outcome = 'ok' })
