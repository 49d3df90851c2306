-- Ends an erasure. That of a whole tenant takes its settings and its spending too.
redis.call('SREM', KEY.ERASING, request.owner)
if request.tenant then
  redis.call('SREM', KEY.TENANTS, request.tenant)
  redis.call('UNLINK', KEY.TENANT .. request.tenant, KEY.SPENDING .. request.tenant)
end
return reply({})
