-- Delivers a signal. The same key again does nothing, unless the run has ended and never took it.
use(request.run)
local known = redis.call('HGET', key .. PART.DATA, request.mark)
local status, unread = unpack(redis.call('HMGET', key, 'status', 'unread_signals'))
if status ~= 'running' and known ~= '' then
  return reply({ outcome = 'ended' })
elseif known then
  return reply({ outcome = 'ok' })
elseif tonumber(unread or 0) >= request.most and not first_listener(request.name) then
  return reply({ outcome = 'full' })
end
local path = deliver(ARGV[2], { name = request.name, sent = micros(), mark = request.mark, private = request.private })
redis.call('RPUSH', key .. PART.SIGNAL_KEYS, request.mark)
redis.call('LTRIM', key .. PART.SIGNAL_KEYS, -request.keys_kept, -1)
emit('signal', path or '', { name = request.name })
return reply({ outcome = 'ok' })
