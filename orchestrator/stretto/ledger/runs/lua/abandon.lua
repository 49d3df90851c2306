-- Fails a run whose definition no worker could ever read. A message that the ledger does not know fails nothing.
use(request.run)
local step = read('steps', request.path)
if step and read('scopes', step.scope).graph == request.graph then
  abandon(request.cause)
end
return reply({})
