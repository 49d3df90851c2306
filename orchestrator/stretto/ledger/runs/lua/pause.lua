-- Lets go of a step that will come back: on a timer, with an answer or a signal, or after its children.
local step = held()
if not step then
  return reply({ outcome = 'stale' })
end
local path = request.path
if step.halted then
  cancel(path, step)
  return reply({ outcome = 'ok' })
end
leave_index(path, step)
store()
forget()
step.paused = not request.error or nil -- coming back from a pause is no new attempt
if request.wait or request.questions then
  watch_place(read('scopes', step.scope).party)
end
local left = request.ends and math.max(0, request.ends - now)
if request.wait then
  begin_wait(path, step, request.wait, left)
  return reply({ outcome = 'ok' })
end
local wakes = left and (not request.timer or left < request.timer) or nil
set_timer(path, wakes and left or request.timer)
if request.questions then
  become(step, 'asking')
  local ids = {}
  for n, question in ipairs(request.questions) do
    ids[n], question.asked, question.place = question.id, now, n > 1 and n or nil
    redis.call('HSET', key .. PART.QUESTIONS, question.id, cmsgpack.pack(question))
    emit('question', path, question)
  end
  step.question = table.remove(ids, 1)
  step.others, step.wakes = ids[1] and ids, wakes
  signal('waiting')
elseif request.children then
  become(step, 'nested')
  step.children = request.children
  for _, scope in ipairs(request.scopes) do
    open_child({ kind = 'child', name = scope[1], spec = scope[2], parent = path })
  end
  open_next_scopes(path, step)
else
  become(step, 'delayed')
  if step.woken and not request.error then
    set_timer(path, 0)
  end
  step.woken = nil
  if request.error then
    step.retries, step.error = (step.retries or 0) + 1, request.error
    count('retries')
    local error = request.error
    emit('task_retrying', path, { message = error.message, private = error.private, delay = request.timer / 1000 })
  end
end
return reply({ outcome = 'ok' })
