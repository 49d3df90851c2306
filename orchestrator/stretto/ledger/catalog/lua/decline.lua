-- Sets aside the steps that a worker cannot run.
use(request.run)
local kept = {}
for _, declined in ipairs(request.steps) do
  local path, lacks = declined[1], declined[2]
  local step = read('steps', path)
  if step and step.state == 'ready' and step.epoch == request.epoch then
    if step.skip and request.readable then -- to skip it, a worker needs only the graph
      kept[#kept + 1] = path
    else
      set_aside(path, edit('steps', path), request.version, lacks)
    end
  end
end
return reply({ kept = kept })
