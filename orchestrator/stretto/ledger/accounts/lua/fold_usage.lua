-- Adds the usage of steps that a restart is about to drop to that of the attempt's own.
if not held() then
  return reply({ outcome = 'stale' })
end
local total = read_usage(request.path)
for _, path in ipairs(request.paths) do
  for _, share in ipairs(read_usage(path).models) do
    local sum = share_of(total, share.alias)
    for name, value in pairs(share) do
      sum[name] = type(value) == 'number' and (sum[name] or 0) + value or sum[name]
    end
    sum.private = sum.private or share.private
  end
  redis.call('HDEL', key .. PART.USAGE, path)
end
write_usage(request.path, total)
return reply({ outcome = 'ok' })
