-- Moves format 1's ended runs to their new keys, some at a time. The last call moves all that is live at once,
-- so that a process of either format sees a running run whole or not at all.
local former = request.former
if redis.call('GET', KEY.FORMAT) ~= '1' then
  return reply({ outcome = 'done' })
end
local workers = redis.call('ZRANGEBYSCORE', KEY.WORKERS, now, '+inf')
if #workers > 0 then
  return reply({ outcome = 'workers', workers = workers })
end
even_if_full()

local function rename(old, new)
  if redis.call('EXISTS', old) == 1 then
    redis.call('RENAME', old, new)
  end
end

local function move(id)
  use(id)
  rename(former.run .. id, key)
  for _, part in ipairs(request.parts) do
    rename(former.run .. id .. ':' .. part, key .. ':' .. part)
  end
  redis.call('ZREM', former.runs, id)
  redis.call('ZREM', former.finished, id)
  local ended, expiring = unpack(redis.call('HMGET', key, 'ended', 'expiring'))
  if ended then
    redis.call('ZADD', KEY.FINISHED, ended, id)
  else -- a secret answer that no worker has judged yet
    for _, field in ipairs(redis.call('HKEYS', key .. PART.DATA)) do
      local question = field:match('^' .. FIELD.ANSWER .. '(.*)')
      if question then
        rename(former.run .. id .. PART.SECRET .. question, key .. PART.SECRET .. question)
      end
    end
  end
  if expiring then
    redis.call('ZADD', KEY.EXPIRES, 0, id)
  else
    relist()
  end
end

local ended = redis.call('ZRANGE', former.finished, 0, 199)
local ids = #ended > 0 and ended or redis.call('ZRANGE', former.runs, 0, -1)
for _, id in ipairs(ids) do
  move(id)
end
if #ended > 0 then
  return reply({ outcome = 'more', moved = #ids })
end
for old, new in pairs(request.renamed) do
  rename(old, new)
end
for _, pool in ipairs(redis.call('SMEMBERS', KEY.POOLS)) do
  rename(former.due .. pool, KEY.DUE .. pool)
  rename(former.due .. pool .. '.bulk', KEY.DUE .. pool .. '.bulk')
end
redis.call('SET', KEY.FORMAT, 2)
return reply({ outcome = 'done', moved = #ids })
