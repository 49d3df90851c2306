-- Format 1 had no indexes of runs, and no archive.
for _, id in ipairs(upgrading() and request.runs or {}) do
  use(id)
  local ended, expiring = unpack(redis.call('HMGET', key, 'ended', 'expiring'))
  if ended then
    redis.call('ZADD', KEY.FINISHED, ended, id)
  end
  if expiring then
    redis.call('ZADD', KEY.EXPIRES, 0, id)
  else
    relist()
  end
end
return reply({})
