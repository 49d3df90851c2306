-- A tenant's cap on runs at once. A run has a place while it works, and gives it up when it ends or only waits.
-- Without one, its ready steps are parked.

function has_free_place(tenant)
  local most = tonumber(redis.call('HGET', KEY.TENANT .. tenant, 'max_runs'))
  return not most or redis.call('SCARD', KEY.WORKING .. tenant) < most
end

-- Takes a place for the run at hand if it has none, or else joins the runs that wait for one.
function has_place(party)
  local working, queued = KEY.WORKING .. party.tenant, KEY.QUEUED .. party.tenant
  if redis.call('SISMEMBER', working, run.id) == 1 then
    return true
  elseif redis.call('EXISTS', queued) == 0 and has_free_place(party.tenant) then
    redis.call('SADD', working, run.id)
    return true
  end
  redis.call('ZADD', queued, in_order(party.priority, party.created), run.id)
  return false
end

function unpark()
  while redis.call('SISMEMBER', KEY.WORKING .. read('scopes', '').party.tenant, run.id) == 1 do
    local entry = redis.call('ZRANGE', key .. PART.PARKED, 0, 0)[1]
    if not entry then
      return
    elseif spent() then
      return defer({ kind = 'unpark' })
    end
    local path = entry:sub(#run.id + 2)
    local step = edit('steps', path)
    leave_index(path, step)
    make_ready(path, step)
  end
end

-- Gives the tenant's free places to the runs that wait. What one move cannot do is left to the tick.
function fill_places(tenant)
  while has_free_place(tenant) do
    local id = redis.call('ZRANGE', KEY.QUEUED .. tenant, 0, 0)[1]
    if not id then
      break
    elseif spent() then
      return redis.call('SADD', KEY.ROOMY, tenant)
    end
    redis.call('ZREM', KEY.QUEUED .. tenant, id)
    redis.call('SADD', KEY.WORKING .. tenant, id)
    room = room - 1
    guarded(id, unpark)
  end
  redis.call('SREM', KEY.ROOMY, tenant)
end

function give_up_place(tenant)
  redis.call('ZREM', KEY.QUEUED .. tenant, run.id)
  if redis.call('SREM', KEY.WORKING .. tenant, run.id) == 1 then
    fill_places(tenant)
  end
end

-- A step of the run at hand has stopped working. Whether any other works is known only at the end of the move.
function watch_place(party)
  if not (party and party.tenant) or run.watched then
    return
  end
  local id = run.id
  run.watched = true
  last_acts[#last_acts + 1] = function()
    use(id)
    if is_at_rest() or redis.call('HGET', key, 'status') ~= 'running' then
      give_up_place(party.tenant)
    end
  end
end
