-- Sets some of the names in the run's state, unless the whole would then be too large.
if not held() then
  return reply({ outcome = 'stale' })
end
local state, changes, sizes, size = key .. PART.STATE, {}, {}, 0
local stored = redis.call('HGETALL', state)
for n = 1, #stored, 2 do
  sizes[stored[n]] = #stored[n + 1]
end
for n, name in ipairs(request.fields) do
  sizes[name], changes[2 * n - 1], changes[2 * n] = #ARGV[n + 1], name, ARGV[n + 1]
end
for name, bytes in pairs(sizes) do
  size = size + #name + bytes
end
if size > request.most then
  return reply({ outcome = 'large' })
end
call_with('HSET', state, changes)
return reply({ outcome = 'ok' })
