-- Changes a tenant's settings, even in a full Redis. An empty value removes its field.
even_if_full()
for field, value in pairs(request.changes) do
  if value == '' then
    redis.call('HDEL', KEY.TENANT .. request.tenant, field)
  else
    redis.call('HSET', KEY.TENANT .. request.tenant, field, value)
  end
end
redis.call('SADD', KEY.TENANTS, request.tenant)
redis.call('SADD', KEY.ROOMY, request.line)
return reply({})
