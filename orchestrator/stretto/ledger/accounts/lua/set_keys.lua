-- Makes or revokes API keys, even in a full Redis. A revoked key has no tenant.
even_if_full()
for digest, tenant in pairs(request.keys) do
  redis.call('HSET', KEY.API_KEYS, digest, tenant)
  if tenant ~= '' then
    redis.call('SADD', KEY.TENANTS, tenant)
  end
end
redis.call('HSET', KEY.IDENTITY, 'keys_changed', 1)
return reply({})
