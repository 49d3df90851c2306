-- Marks an ended run for deletion. If the caller dies before it has erased the run, a worker does that.
use(request.run)
local summary = read_summary(run.id) or live_summary()
if summary and summary.status == 'running' then
  return reply({ outcome = 'running' })
elseif summary then
  even_if_full()
  mark_expiring()
  redis.call('ZADD', KEY.EXPIRES, 0, run.id)
  redis.call('ZADD', KEY.ORPHANS, now, run.id) -- a cancelled attempt or an archiver may yet write a blob
end
return reply({ outcome = 'ok' })
