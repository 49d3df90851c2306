-- Makes a Redis that is empty, or has gone back in time, the cluster's own. Revoked keys stay revoked.
even_if_full()
local revoked = 0
for _, digest in ipairs(request.revoked or {}) do
  revoked = revoked + ((redis.call('HGET', KEY.API_KEYS, digest) or '') ~= '' and 1 or 0)
  redis.call('HSET', KEY.API_KEYS, digest, '')
end
if request.revoked then -- keys have been made, so the server lets nobody in without one
  redis.call('HSETNX', KEY.API_KEYS, 'lost', '')
end
for field, value in pairs(request.fields) do
  redis.call('HSET', KEY.IDENTITY, field, value)
end
local progress = math.max(request.known, tonumber(redis.call('HGET', KEY.IDENTITY, 'progress') or 0))
redis.call('HSET', KEY.IDENTITY, 'progress', progress + 1)
redis.call('HDEL', KEY.IDENTITY, 'keys_at', 'keys_noted') -- so that they are noted again
return reply({ revoked = revoked })
