-- Forgets a batch whose items have all been delivered, and its lane once that is idle.
redis.call('HDEL', KEY.BATCHES .. request.lane, request.name)
redis.call('UNLINK', KEY.BATCH .. request.name)
if redis.call('EXISTS', KEY.BATCHES .. request.lane, KEY.BATCH_QUEUE .. request.lane) == 0 then
  redis.call('SREM', KEY.BATCH_LANES, request.lane)
end
return reply({})
