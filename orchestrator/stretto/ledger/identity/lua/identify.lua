-- Gives the identity's fields their `defaults`, or records that the blob store has `noted` some progress.
even_if_full()
for field, value in pairs(request.defaults or {}) do
  redis.call('HSETNX', KEY.IDENTITY, field, value)
end
for _, field in ipairs(request.noted and { 'noted', request.keys_noted and 'keys_noted' or nil } or {}) do
  redis.call('HSET', KEY.IDENTITY, field, math.max(request.noted, tonumber(redis.call('HGET', KEY.IDENTITY, field) or 0)))
end
return reply({})
