-- Steps that sleep or listen for a signal, and the signals that came before any step listened.

-- Entries sort by what they wait for, and then by when they began to. No name holds a line break.
function wait_entry(path, wait)
  local kind = wait.signal and 'signal:' .. wait.signal or wait.turn and 'turn' or 'sleep'
  return kind .. '\n' .. string.format('%015.0f', wait.since) .. path
end

function first_listener(name)
  local stem = 'signal:' .. name .. '\n'
  local entry = redis.call('ZRANGEBYLEX', key .. PART.WAITS, '[' .. stem, '(' .. stem .. '\255', 'LIMIT', 0, 1)[1]
  return entry and entry:sub(#stem + 16)
end

-- The kept signals of one name are numbered from `first` to `last`.
function read_inbox(name)
  local packed = redis.call('HGET', key .. PART.DATA, FIELD.INBOX .. name)
  return packed and cmsgpack.unpack(packed) or { first = 1, last = 0 }
end

function keep_signal(name, value)
  local inbox = read_inbox(name)
  inbox.last = inbox.last + 1
  local field = FIELD.SIGNAL .. inbox.last .. ':' .. name
  redis.call('HSET', key .. PART.DATA, field, value, FIELD.INBOX .. name, cmsgpack.pack(inbox))
  redis.call('HINCRBY', key, 'unread_signals', 1)
end

-- Moves the oldest kept signal of this name to `field` of the request's step. Gives its value, if there was one.
function take_signal(name, field)
  local inbox = read_inbox(name)
  local kept = FIELD.SIGNAL .. inbox.first .. ':' .. name
  local value = redis.call('HGET', key .. PART.DATA, kept)
  if value then
    inbox.first = inbox.first + 1
    redis.call('HDEL', key .. PART.DATA, kept)
    redis.call('HSET', key .. PART.DATA, FIELD.INBOX .. name, cmsgpack.pack(inbox))
    redis.call('HINCRBY', key, 'unread_signals', -1)
    store_entry(request.path, field, value)
  end
  return value
end

function begin_wait(path, step, wait, milliseconds)
  local verdict = wait.turn and turn_verdict(path, step)
  if verdict == 'go' or wait.signal and take_signal(wait.signal, wait.field) then
    return make_ready(path, step) -- it came while the step was letting go
  end
  milliseconds = verdict and LOOK_AGAIN[verdict] or milliseconds
  become(step, (wait.signal or wait.turn) and 'listening' or 'sleeping')
  step.wait, wait.since, wait.ends = wait, now, milliseconds and now + milliseconds
  set_timer(path, milliseconds)
  redis.call('ZADD', key .. PART.WAITS, 0, wait_entry(path, wait))
  if not wait.turn then
    local about = { signal = wait.signal, ['until'] = wait.ends and wait.ends / 1000, private = wait.private }
    emit(wait.signal and 'task_waiting' or 'task_sleeping', path, about)
  end
end
