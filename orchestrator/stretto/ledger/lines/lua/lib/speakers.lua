-- A conversation takes one turn at a time, in the order of the runs' submission. A place in its line is booked at
-- submission where the name is known by then, and otherwise when the step asks. Whoever has the turn has score 0.
LOOK_AHEAD = 100
LOOK_AGAIN = { look = 1000, wait = 600000 } -- milliseconds, by verdict

function book_turns(booked)
  for _, turn in ipairs(booked) do
    redis.call('ZADD', KEY.SPEAKERS .. turn[1], now * 1000 + clock[2] % 1000, member(turn[2]))
  end
end

-- Calls `act(path, step, score)` for the entries of a line, each with its run at hand, until it gives a result.
function each_speaker(conversation, act)
  local at_hand, line, result = run.id, KEY.SPEAKERS .. conversation, nil
  local entries = redis.call('ZRANGE', line, 0, LOOK_AHEAD, 'WITHSCORES')
  for n = 1, #entries, 2 do
    local id, path = entries[n]:match('^([^|]*)|(.*)$')
    use(id)
    if redis.call('HGET', key, 'status') == 'running' then
      result = act(path, read('steps', path) or {}, tonumber(entries[n + 1]))
    else
      redis.call('ZREM', line, entries[n])
    end
    if result then
      break
    end
  end
  use(at_hand)
  return result
end

function is_inside_a_turn(step)
  local parent = read('scopes', step.scope).parent
  return parent and (read('steps', parent).conversation or is_inside_a_turn(read('steps', parent)))
end

-- 'go'; 'wait', to be woken; or 'look', if what the step waits for may end with no word to it.
function turn_verdict(path, step)
  local own, inner = run.id, is_inside_a_turn(step)
  return each_speaker(step.conversation, function(other_path, other, score)
    if run.id == own and other_path == path then
      return 'go'
    elseif inner then -- it waits only for a turn that needs nothing more than a worker, so that none can deadlock
      return score == 0 and not RESTING[other.state] and 'look' or score > 0 and 'go' or nil
    elseif other.conversation then
      return 'wait'
    end
    -- A booking holds nobody up in its own run, nor while its run waits for something else.
    local absent = run.id == own or redis.call('EXISTS', key .. PART.QUESTIONS) == 1
      or redis.call('ZLEXCOUNT', key .. PART.WAITS, '-', '(turn') > 0
    return not absent and 'look' or nil
  end) or 'go'
end

function call_next_speaker(conversation)
  each_speaker(conversation, function(path, step)
    if step.wait and step.wait.turn then
      leave_index(path, edit('steps', path))
      make_ready(path, step)
    end
    return step.conversation
  end)
end

function leave_conversation(conversation, path)
  if redis.call('ZREM', KEY.SPEAKERS .. conversation, member(path)) == 1 then
    local id = run.id
    last_acts[#last_acts + 1] = function()
      use(id)
      call_next_speaker(conversation)
    end
  end
end

-- A step has ended. With `path` nil the run has, and frees what it booked and never came to.
function free_turns(scope, path)
  for _, turn in ipairs(scope.booked or {}) do
    if not path or turn[2] == path then
      leave_conversation(turn[1], turn[2])
    end
  end
end
