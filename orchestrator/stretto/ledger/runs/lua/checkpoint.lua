-- Replaces an attempt's journal, but for the entries in `request.keep`, by the entry that comes with the request.
use(request.run)
if not holds(request.path, request.fence) then
  return reply({ outcome = 'stale' })
end
local data, keep, kept, dropped = key .. PART.DATA, {}, {}, { journal_slot(0) }
if redis.call('HGET', data, request.fields[#request.fields]) == ARGV[#ARGV] then
  return reply({ outcome = 'ok' }) -- our reply was lost
end
for _, field in ipairs(request.keep) do
  keep[field] = true
end
for n = 1, tonumber(redis.call('HGET', data, journal_slot(0)) or 0) do
  local field = redis.call('HGET', data, journal_slot(n))
  table.insert(dropped, journal_slot(n))
  table.insert(keep[field] and kept or dropped, field)
end
call_with('HDEL', data, dropped)
for _, field in ipairs(kept) do
  redis.call('HSET', data, journal_slot(redis.call('HINCRBY', data, journal_slot(0), 1)), field)
end
store_with_event()
return reply({ outcome = 'ok' })
