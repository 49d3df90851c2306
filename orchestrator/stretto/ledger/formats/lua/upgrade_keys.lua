-- Gives the keys of formats 1 and 2 today's names. Format 1's ended runs go some at a time. The last call renames
-- all the rest at once, so that a process of either format sees a running run whole or not at all.
if redis.call('EXISTS', KEY.FORMAT) == 1 then
  return reply({ outcome = 'done' })
end
local workers = redis.call('ZRANGEBYSCORE', 'stretto:workers', now, '+inf')
if #workers > 0 then
  return reply({ outcome = 'workers', workers = workers })
end
even_if_full()

local tag = string.match(KEY.FORMAT, '^{.*}:')
local function rename(old)
  if redis.call('EXISTS', old) == 1 then
    local name = old:match('^stretto:2:(.*)') or old:match('^stretto:(.*)')
    redis.call('RENAME', old, tag .. name)
    if name:sub(1, 4) == 'due:' then -- its queue's messages, which the reaper sends again
      redis.call('UNLINK', name:sub(5))
    end
  end
end

local ended = redis.call('ZRANGE', 'stretto:finished', 0, 199)
for _, id in ipairs(ended) do
  rename('stretto:run:' .. id)
  for _, part in ipairs(request.parts) do
    rename('stretto:run:' .. id .. ':' .. part)
  end
  redis.call('ZREM', 'stretto:finished', id)
end
if #ended > 0 then
  return reply({ outcome = 'more' })
end

redis.call('UNLINK', 'stretto:runs', 'stretto:workers', 'stretto:offers')
local cursor = '0'
repeat
  local page = redis.call('SCAN', cursor, 'MATCH', 'stretto:*', 'COUNT', 1000)
  cursor = page[1]
  for _, old in ipairs(page[2]) do
    rename(old)
  end
until cursor == '0'
redis.call('SET', 'stretto:format', KEY.CURRENT_FORMAT)
return reply({ outcome = 'done' })
