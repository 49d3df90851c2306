-- Writes a part of an attempt's draft.
use(request.run)
if not holds(request.path, request.fence) then
  return reply({ outcome = 'stale' })
end
add_to_draft(request.name, request.part)
return reply({ outcome = 'ok' })
