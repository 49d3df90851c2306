-- Marks runs that are past their retention, for one worker to remove.
local expired = redis.call('ZRANGEBYSCORE', KEY.EXPIRES, '-inf', now, 'LIMIT', 0, 50)
for _, id in ipairs(expired) do
  use(id)
  even_if_full()
  mark_expiring()
  redis.call('ZADD', KEY.EXPIRES, now + request.lease, id)
end
return reply({ runs = expired })
