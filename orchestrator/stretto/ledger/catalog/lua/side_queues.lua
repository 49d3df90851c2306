-- Lists the side queues, and removes those that have long been out of use, with any stale messages in them.
for _, queue in ipairs(redis.call('ZRANGEBYSCORE', KEY.SIDE_QUEUES, '-inf', now - request.idle)) do
  if redis.call('EXISTS', KEY.DUE .. queue) == 0 then
    redis.call('ZREM', KEY.SIDE_QUEUES, queue)
    redis.call('UNLINK', KEY.CELERY .. queue)
  end
end
return reply({ queues = redis.call('ZRANGE', KEY.SIDE_QUEUES, 0, -1) })
