-- Counts each pool's slots, and gives capped tenants another look: a cap may have risen, or a step have been lost.
even_if_full()
if not redis.call('SET', KEY.LOCK .. 'slots', 1, 'NX', 'PX', request.every) and not request.at_once then
  return reply({})
end
local slots = {}
for _, name in ipairs(redis.call('ZRANGEBYSCORE', KEY.WORKERS, now, '+inf')) do
  local info = cjson.decode(redis.call('HGET', KEY.WORKER_INFO, name) or '{"pools": []}')
  for _, pool in ipairs(info.pools) do
    slots[pool] = (slots[pool] or 0) + info.concurrency
  end
end
redis.call('DEL', KEY.POOL_SLOTS)
for pool, count in pairs(slots) do
  redis.call('HSET', KEY.POOL_SLOTS, pool, count)
end
for _, tenant in ipairs(redis.call('HRANDFIELD', KEY.CAPPED, 20)) do
  for _, entry in ipairs(redis.call('ZRANDMEMBER', KEY.EXECUTING .. tenant, 50)) do
    if not redis.call('ZSCORE', KEY.LEASES, entry:match(' (.*)')) then
      redis.call('ZREM', KEY.EXECUTING .. tenant, entry)
    end
  end
  uncap(tenant)
end
return reply({})
