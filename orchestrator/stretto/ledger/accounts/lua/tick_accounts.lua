-- Every worker's share of the upkeep: charges lost calls, and calls the steps whose time has come.
local function check(id)
  local call = find_call(id)
  if call and not call.warned and not holds(call.path, call.fence) then
    -- Its step may just have been cancelled. Its worker gets until the next check to tell what it used.
    call.warned = true
    redis.call('HSET', key .. PART.CALLS, id, cmsgpack.pack(call))
  elseif call then
    close_if_lost(id, call)
  end
  return call
end

for _, name in ipairs(redis.call('ZRANGEBYSCORE', KEY.CALLS, '-inf', now, 'LIMIT', 0, 300)) do
  local run_id, id, alias = name:match('^([^|]*)|([^|]*)|(.*)$')
  redis.call('ZADD', KEY.CALLS, now + CHECK_EVERY, name)
  if not guarded(run_id, check, id) then -- its run has been erased, or is damaged
    close_call(id, alias)
  end
end

local function serve(line)
  local kind, name = line:match('^(%a+):(.*)$')
  redis.call('ZREMRANGEBYSCORE', KEY.CALLED .. line, '-inf', now)
  if kind == 'model' then
    advance_model(read_limiter(name))
  else
    advance_account(line)
  end
  if redis.call('EXISTS', KEY.LINE .. line, KEY.CALLED .. line) == 0 then
    redis.call('SREM', KEY.LINES, line)
  end
end

-- Each budget may have a line. If there is no room for all, the next tick begins elsewhere among them.
local lines = redis.call('SMEMBERS', KEY.LINES)
room = 300
for n = 1, #lines do
  local line = lines[1 + (clock[2] + n) % #lines]
  if not spent() or line:sub(1, 6) == 'model:' then
    room = room - 1
    serve(line)
  end
end
return reply({ waiting = #lines > 0 })
