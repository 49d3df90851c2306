-- Moves the oldest kept signal of a name into an attempt's journal. A stale attempt takes nothing.
if not held() then
  return reply({ outcome = 'stale' })
end
local value = redis.call('HGET', key .. PART.DATA, request.field) -- it is there if our reply was lost
return reply({ outcome = 'ok' }, { value or take_signal(request.name, request.field) })
