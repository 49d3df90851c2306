-- Notes that someone reads these runs' events as they come.
redis.call('ZREMRANGEBYSCORE', KEY.LISTENED, 0, now)
for _, id in ipairs(request.runs) do
  redis.call('ZADD', KEY.LISTENED, now + request.lasts, id)
end
redis.call('PEXPIRE', KEY.LISTENED, request.lasts)
return reply({})
