-- Ends an upgrade.
if upgrading() then
  redis.call('SET', KEY.FORMAT, KEY.CURRENT_FORMAT)
end
return reply({})
