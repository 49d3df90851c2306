-- Moves the oldest kept signal of a name into an attempt's journal. A stale attempt takes nothing.
if not held() then
  return reply({ outcome = 'stale' })
end
local value = redis.call('HGET', key .. PART.DATA, request.field) -- it is there if our reply was lost
local note = not value and next_note(request.name)
if note then
  value = take_kept(request.name)
  store_entry(request.path, request.field, value)
  mark_signal(note, '')
end
return reply({ outcome = 'ok' }, { value })
