-- Notes that a step has started a run on a remote, or that this has ended. Once the step stops, it is abandoned.
use(request.run)
local step = read('steps', request.path)
local live = step and not step.ended and edit('steps', request.path)
if live then
  step.remotes = step.remotes or {}
  step.remotes[request.entry] = request.open or nil
  step.remotes = next(step.remotes) and step.remotes
end
redis.call(request.open and not live and 'SADD' or 'SREM', KEY.REMOTE_RUNS, request.entry)
return reply({})
