-- Which attempt holds a step.

-- The fence check: the step, if it is running under this claim and has not been told to stop at once.
-- A function that waits in its worker's memory keeps its claim.
function holds(path, fence)
  local step = read('steps', path)
  return step and (step.state == 'running' or step.host) and step.fence == fence and not select(2, halt_over(path)) and step
end

-- The step, for changing, if the request comes from the attempt that holds it.
function held()
  use(request.run)
  local step = holds(request.path, request.fence) and edit('steps', request.path)
  if step then
    halted(request.path, step)
  end
  return step
end

function claim(asked)
  local step = read('steps', asked.path)
  if not step or step.epoch ~= asked.epoch then
    return { outcome = 'dropped' }
  elseif step.state == 'succeeded' then
    return { outcome = 'done' }
  elseif step.state == 'ready' then
    if halt_over(asked.path) then -- the sweep has yet to reach it
      return { outcome = 'dropped' }
    end
    leave_index(asked.path, edit('steps', asked.path))
    local party = read('scopes', step.scope).party
    if not take_slot(asked.path, step, party) then
      hold_for_slot(asked.path, step, party)
      return { outcome = 'dropped' }
    end
    set_state(step, 'running') -- `become` would link most of the library into each claim
    step.claim, step.fence = asked.token, (step.fence or 0) + 1
    step.worker, step.message, step.tolerant = asked.worker, asked.message, asked.tolerant or nil
    if not step.paused and not step.skip then
      step.attempts, step.started = (step.attempts or 0) + 1, now
      emit('task_started', asked.path, { attempt = step.attempts, worker = asked.worker })
    end
    step.paused, step.misfit = nil, nil
    redis.call('ZADD', KEY.LEASES, now + asked.lease, member(asked.path))
    if step.queue ~= step.pool and party then
      refill(step.queue)
    end
  elseif step.claim ~= asked.token then -- the same token again means that our reply was lost
    return { outcome = 'dropped' }
  end
  local values = {}
  for first = 1, #asked.reads, 1000 do
    local last = math.min(first + 999, #asked.reads)
    for _, value in ipairs(redis.call('HMGET', key .. PART.DATA, unpack(asked.reads, first, last))) do
      values[#values + 1] = value
    end
  end
  local tags = redis.call('HGET', key, 'tags')
  local scope = read('scopes', step.scope)
  return { outcome = 'claimed', step = step, scope = scope, tags = tags or nil }, values
end
