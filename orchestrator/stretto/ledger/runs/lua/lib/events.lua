-- What a move tells others: events, signals and the fleet's counters.

function emit(kind, path, data)
  redis.call('XADD', key .. PART.EVENTS, '*', 'type', kind, 'step', path, 'data', data and cmsgpack.pack(data) or '')
end

-- Fleet-wide totals, for the metrics.
function count(name)
  redis.call('HINCRBY', KEY.COUNTERS, name, 1)
end

function count_time(pool, seconds)
  local bucket = seconds <= 0.01 and '0.01' or seconds <= 0.1 and '0.1' or seconds <= 1 and '1'
    or seconds <= 10 and '10' or seconds <= 60 and '60' or seconds <= 600 and '600' or '+Inf'
  count('step_bucket:' .. pool .. ':' .. bucket)
  if seconds > 0 then
    redis.call('HINCRBYFLOAT', KEY.COUNTERS, 'step_seconds:' .. pool, seconds)
  end
end

-- Wakes the clients that wait for the run to end or to ask.
function signal(status)
  relist()
  redis.call('XADD', key .. PART.SIGNAL, 'MAXLEN', 1, '*', 'status', status)
  redis.call('PUBLISH', KEY.SIGNALS, run.id)
end

-- Stores the request's fields, and emits its event if it has one.
function store_with_event()
  store()
  if request.event then
    emit(request.event, request.path, request.data)
  end
end
