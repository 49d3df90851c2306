-- Records a step's output, or that it was skipped, and tells its children. May claim the next step too.
local step = held()
if step and step.cancelling then
  cancel(request.path, step)
  return reply({ outcome = 'ok' })
elseif step then
  store()
  forget()
  step.private, step.error, step.reused = request.private, step.excused and step.error or nil, request.reused
  if request.cursor then
    edit('scopes', step.scope).cursor = request.cursor
  end
  follow_edges(request.path, step)
  end_step(request.path, step, step.excused and 'failed' or step.skip and 'skipped' or 'succeeded', step.excused)
else
  step = read('steps', request.path) -- a commit whose reply was lost may come again
  if not (step and step.state == 'succeeded' and step.fence == request.fence) then
    return reply({ outcome = 'stale' })
  end
end
-- The message's chain or chord goes on only if the step that it promised now belongs to its epoch.
local following = request.continuation and read('steps', request.continuation.path)
local continues = following and following.state == 'ready' and following.epoch == request.epoch
local claimed, values
if request.claim then
  claimed, values = claim(request.claim)
end
return reply({ outcome = 'ok', continues = continues or nil, claim = claimed }, values)
