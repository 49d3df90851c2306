-- Takes ids whose blobs are to be swept. Any that is not forgotten is given again after `lease`.
local ids = redis.call('ZRANGEBYSCORE', KEY.ORPHANS, '-inf', now - request.age, 'LIMIT', 0, 50)
for _, id in ipairs(ids) do
  even_if_full()
  redis.call('SREM', KEY.UPLOADING, id) -- so that a very slow submission cannot start without them
  redis.call('ZADD', KEY.ORPHANS, now - request.age + request.lease, id)
end
return reply({ runs = ids })
