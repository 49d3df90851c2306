-- Raises `progress` if work has been done or the API keys have changed, and tells one caller in each `settle` what
-- to note in the blob store. Only a process that knows that store's note calls, so a backup never catches up with it.
local stored = {}
local words = redis.call('HGETALL', KEY.IDENTITY)
for n = 1, #words, 2 do
  stored[words[n]] = words[n + 1]
end
local progress, noted = tonumber(stored.progress or 0), tonumber(stored.noted or 0)
if stored.id ~= request.id or progress < request.known then
  return reply({ outcome = 'shut' })
end
local keys_at, keys_noted = tonumber(stored.keys_at or 0), tonumber(stored.keys_noted or 0)
local keys_changed = stored.keys_changed or (keys_at == 0 and redis.call('EXISTS', KEY.API_KEYS) == 1)
local urgent = request.at_once or keys_changed
if not urgent and math.abs(now - (stored.at or 0)) < request.settle then
  return reply({ outcome = 'ok', noted = noted })
end
local work = redis.sha1hex(table.concat(redis.call('HVALS', KEY.COUNTERS), ' '))
local raised = (keys_changed or work ~= stored.work) and progress + 1 or progress
local due = urgent and raised or progress
keys_at = keys_changed and raised or keys_at
local wanted = due > noted or keys_at > keys_noted
if raised > progress or wanted then
  even_if_full()
  redis.call('HDEL', KEY.IDENTITY, 'keys_changed')
  redis.call('HSET', KEY.IDENTITY, 'progress', raised, 'work', work, 'at', now, 'keys_at', keys_at)
end
return reply({ outcome = 'ok', noted = noted, due = wanted and due or nil, keys = keys_at > keys_noted })
