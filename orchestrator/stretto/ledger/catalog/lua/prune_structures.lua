-- Drops the registered definitions that no listed worker offers. A run has a copy of its own.
local offered = {}
for _, info in ipairs(redis.call('HVALS', KEY.WORKER_INFO)) do
  for _, digest in pairs(cjson.decode(info).structures) do
    offered[digest] = true
  end
end
for _, digest in ipairs(redis.call('HKEYS', KEY.STRUCTURES)) do
  if not offered[digest] then
    redis.call('HDEL', KEY.STRUCTURES, digest)
  end
end
return reply({})
