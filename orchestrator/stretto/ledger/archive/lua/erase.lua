-- Removes all that Redis holds of a run.
use(request.run)
even_if_full()
mark_expiring()
local summary = read_summary(run.id) or live_summary() or {}
if summary.key and redis.call('HGET', KEY.KEYS, summary.key) == run.id then
  redis.call('HDEL', KEY.KEYS, summary.key)
end
for _, field in ipairs(summary.created and redis.call('HKEYS', KEY.SCORES .. run.id) or {}) do
  redis.call('ZREM', scored_index(field:match('^[^\n]*')), index_entry(summary))
end
redis.call('DEL', KEY.SCORES .. run.id)
drop_keys(request.parts)
for _, id in ipairs(redis.call('SMEMBERS', key .. PART.SECRET)) do
  redis.call('DEL', key .. PART.SECRET .. id)
end
redis.call('DEL', key .. PART.SECRET)
redis.call('HDEL', KEY.ARCHIVED, run.id)
redis.call('ZREM', KEY.FINISHED, run.id)
redis.call('ZREM', KEY.EXPIRES, run.id)
return reply({})
