-- Takes the runs that ended `age` ago for one worker to archive. If it dies, they are due again after `lease`.
local ids = redis.call('ZRANGEBYSCORE', KEY.UNARCHIVED, '-inf', now - request.age, 'LIMIT', 0, request.count)
local due = {}
for _, id in ipairs(ids) do
  use(id)
  even_if_full()
  redis.call('ZADD', KEY.UNARCHIVED, now - request.age + request.lease, id)
  local ended = redis.call('HGET', key, 'ended')
  if redis.call('HSETNX', key, 'retention', request.retention) == 1 then
    redis.call('ZADD', KEY.EXPIRES, ended + request.retention, id)
  end
  -- One that is due to expire would be written while it is removed, and leave folders behind.
  local worth_it = (tonumber(redis.call('ZSCORE', KEY.EXPIRES, id)) or math.huge) > now
  for _, part in ipairs(request.unsettled) do
    worth_it = worth_it and redis.call('EXISTS', key .. ':' .. part) == 0
  end
  if worth_it then
    local digest, kinds = stamp(request.parts)
    due[#due + 1] = { run = id, attempt = redis.call('HINCRBY', key, 'archivings', 1), stamp = digest, kinds = kinds }
  end
end
return reply({ due = due, more = #ids == request.count })
