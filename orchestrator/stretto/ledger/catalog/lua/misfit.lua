-- Sets aside a step whose journal this worker's code does not fit. It loses no attempt, and its conditions stay open.
local step, path = held(), request.path
if not step then
  return reply({ outcome = 'stale' })
end
leave_host(path, step)
if halted(path, step) then
  cancel(path, step)
else
  step.paused, step.misfit = true, request.misfit
  set_aside(path, step, request.version)
  emit('task_blocked', path, { kind = 'code_changed', message = request.misfit.message, private = request.misfit.private })
end
return reply({ outcome = 'ok' })
