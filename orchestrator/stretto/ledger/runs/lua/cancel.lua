-- Ends a run. Running attempts lose their fence, so a late result is refused; but a function may first clean up.
local FORCE_AFTER = 60000 -- after which a further cancel stops that, and an `on_end`, too
use(request.run)
if redis.call('HGET', key, 'status') == 'running' then
  redis.call('ZREM', KEY.TIMERS, member('')) -- first, for a full Redis lets a script write once it has deleted
  local scope = edit('scopes', '')
  if not scope.cancel_requested then
    decide()
  end
  scope.cancelled_at = scope.cancelled_at or scope.ending and scope.ending.since or now
  scope.forced = scope.forced or request.force or now - scope.cancelled_at > FORCE_AFTER or nil
  if not scope.ending then
    scope.cancelled, scope.cancel_requested = true, true
  end
  if scope.forced or not scope.ending then
    halt_scope('', 'the run was cancelled', true)
  end
  unfinished = redis.call('EXISTS', key .. PART.SLICES) == 1
end
return reply({})
