-- Creates a run, unless its key already names one.
local format = redis.call('GET', KEY.FORMAT)
if tonumber(format) ~= request.format then
  return reply({ outcome = 'format' })
end
local starter, purses = request.starter, nil
if starter then
  use(starter.attempt[1])
  if not holds(starter.attempt[2], starter.attempt[3]) then
    return reply({ outcome = 'stale' })
  end
  purses = share_purses(starter.retention)
end
local existing = request.key and redis.call('HGET', KEY.KEYS, request.key)
for _, id in ipairs(existing and { existing, request.run } or { request.run }) do
  use(id)
  local earlier = live_summary() or read_summary(id)
  if earlier and not earlier.expiring then -- an archived run keeps only the start of its fingerprint
    local same = id == request.run or request.fingerprint:sub(1, #earlier.fingerprint) == earlier.fingerprint
    return reply({ outcome = same and 'ok' or 'conflict', run = id })
  end
end
if request.uploaded and redis.call('SISMEMBER', KEY.UPLOADING, run.id) == 0 then
  return reply({ outcome = 'swept' })
end
local refusal = not starter and overload(request.tenant) -- a run that has been accepted must be able to finish
if refusal then
  return reply({ outcome = refusal })
end
redis.call('ZADD', KEY.RESIDENT .. request.tenant, 0, run.id)
if request.key then
  redis.call('HSET', KEY.KEYS, request.key, run.id)
  redis.call('HSET', key, 'key', request.key)
end
redis.call('HSET', key, 'status', 'running', 'created', now, 'fingerprint', request.fingerprint, unpack(request.meta))
if request.uploaded then
  redis.call('SREM', KEY.UPLOADING, run.id)
  redis.call('ZREM', KEY.ORPHANS, run.id)
end
if starter then
  redis.call('HSET', key, 'purses', purses, 'parent', starter.attempt[1])
end
count_payer(1)
relist()
redis.call('SADD', KEY.POOLS, unpack(request.pools))
store()
emit('run_started', '')
open_scope('', request.spec)
return reply({ outcome = 'ok', run = run.id })
