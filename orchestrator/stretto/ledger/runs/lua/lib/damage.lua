-- A script that serves many runs must not fail for one whose records it cannot read.

-- Fails the run at hand without reading its steps. Their entries leave the shared indexes as they come due.
function abandon(cause)
  local message = 'its records in Redis are damaged (' .. cause .. '). Submit it again.'
  local error = { kind = 'RunDamaged', step = '', message = message, fatal = true }
  redis.call('UNLINK', key .. PART.SLICES)
  if redis.call('HGET', key, 'status') ~= 'running' then
    return
  end
  redis.call('UNLINK', key .. PART.QUESTIONS, key .. PART.HALTS)
  redis.call('HSET', key, 'damaged', 1)
  set_mark('', { why = message, at_once = true, damaged = true })
  run.scopes[''] = { graph = redis.call('HGET', key, 'graph'), kind = 'closed', active = 0, error = error, forced = true }
  end_run(edit('scopes', ''))
end

-- Calls `act` for the run `id`, and gives its result. If it raises, only that run fails. If `act` writes, the script
-- must have written before it, so that a Redis that is full or read-only is not taken for damage.
function guarded(id, act, ...)
  use(id)
  local worked, result = pcall(function(...)
    return not (mark_of('') or {}).damaged and act(...)
  end, ...)
  if worked then
    return result
  end
  use(id)
  pcall(abandon, type(result) == 'table' and result.err or tostring(result))
end
