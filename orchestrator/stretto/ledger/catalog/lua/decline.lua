-- Moves steps that a worker cannot run to a side queue, which only workers of other versions read.
-- The queue's name lists every version that has declined them, so none gets them twice.
use(request.run)
local kept = {}
for _, declined in ipairs(request.steps) do
  local path, lacks = declined[1], declined[2]
  local step = read('steps', path)
  if step and step.state == 'ready' and step.epoch == request.epoch then
    if step.skip and request.readable then -- to skip it, a worker needs only the graph
      kept[#kept + 1] = path
    else
      leave_index(path, edit('steps', path))
      local versions = { request.version }
      for version in (step.queue:match('%.not(%-.*)$') or ''):gmatch('%w+') do
        versions[#versions + 1] = version ~= request.version and version or nil
      end
      table.sort(versions)
      count('declines')
      run.epoch = run.epoch or redis.call('HINCRBY', key, 'epoch', 1)
      step.epoch, step.lacks = run.epoch, lacks
      step.queue = (step.skip and 'control' or step.pool) .. '.not-' .. table.concat(versions, '-')
      redis.call('ZADD', KEY.DUE .. step.queue, now, member(path))
      redis.call('ZADD', KEY.SIDE_QUEUES, now, step.queue)
      ready[#ready + 1] = { run.id, path, read('scopes', step.scope).graph, step.epoch, step.queue }
    end
  end
end
return reply({ kept = kept })
