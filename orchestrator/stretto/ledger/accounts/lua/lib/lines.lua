-- Where calls wait, for an alias ("model:<alias>") or for a budget ("run:<id>" or "tenant:<name>"). Their steps do not
-- poll: whoever sees that there is room calls the next ones, and their room is kept for a moment.
KEPT_FOR = 2000
NOTICE = 150 -- a step is called this long before its time, which it needs to get to a worker

function called_count(line)
  return redis.call('ZCOUNT', KEY.CALLED .. line, now, now + KEPT_FOR)
end

-- The lane of a wide run may hold thousands of steps that have yet to join the line.
function wake(path)
  local step = edit('steps', path)
  leave_index(path, step)
  become(step, 'ready')
  publish(path, step, step.pool)
end

-- Calls steps while `has_room(call, ahead)`. Gives the score of the last entry that left the line.
function advance(line, has_room)
  local waiting, ahead, place, last = KEY.LINE .. line, called_count(line), 0, nil
  for _ = 1, 200 do
    local entry, score = unpack(redis.call('ZRANGE', waiting, place, place, 'WITHSCORES'))
    if not entry then
      break
    end
    local id, path, fence, _, input, output, cost = unpack(cmsgpack.unpack(entry))
    local step = guarded(id, read, 'steps', path)
    local current = step and step.fence == fence
    if current and step.state == 'running' then -- it asks for itself, or is about to let go
      place = place + 1
    else
      if current and is_delayed(step) then
        if not has_room({ input = input, output = output, cost = cost }, ahead) then
          break
        end
        redis.call('ZADD', KEY.CALLED .. line, now + KEPT_FOR, member(path))
        wake(path)
        ahead = ahead + 1
      end
      redis.call('ZREM', waiting, entry)
      last = tonumber(score)
    end
  end
  return last
end

function advance_model(limiter)
  local last = advance('model:' .. limiter.alias, function(call, ahead)
    local opens = opens_at(limiter, call, ahead)
    return opens and opens <= now + NOTICE
  end)
  limiter.turn = math.max(limiter.turn, last or 0)
  write_limiter(limiter)
end

-- With nothing left to wait for, one step is called, to be bounded or refused.
function advance_account(account)
  if redis.call('EXISTS', KEY.LINE .. account) == 0 then
    return
  end
  local funds = read_funds(account)
  advance(account, function(call, ahead)
    local fits, worth_waiting = affords(funds, call, ahead + 1)
    return fits or not worth_waiting and ahead == 0
  end)
end
