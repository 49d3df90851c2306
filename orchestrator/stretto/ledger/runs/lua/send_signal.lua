-- Gives a signal to the step that has listened for it longest, or keeps it. The same key again does nothing.
use(request.run)
if redis.call('HEXISTS', key .. PART.DATA, request.mark) == 1 then
  return reply({ outcome = 'ok' })
end
local status, unread = unpack(redis.call('HMGET', key, 'status', 'unread_signals'))
if status ~= 'running' then
  return reply({ outcome = 'ended' })
end
local path = first_listener(request.name)
if path then
  local step = edit('steps', path)
  local field = step.wait.field
  leave_index(path, step)
  store_entry(path, field, ARGV[2])
  emit('signal', path, { name = request.name })
  make_ready(path, step)
elseif tonumber(unread or 0) >= request.most then
  return reply({ outcome = 'full' })
else
  keep_signal(request.name, ARGV[2])
  emit('signal', '', { name = request.name })
end
redis.call('HSET', key .. PART.DATA, request.mark, '')
return reply({ outcome = 'ok' })
