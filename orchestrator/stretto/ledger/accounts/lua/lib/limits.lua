-- An alias's limits. Calls are spread evenly, for providers enforce a minute's limit over seconds too.
SHARE = 0.97 -- of a limit that is used: the rest allows for the time that calls take to arrive
BURST = 500 -- milliseconds' worth of calls that may go together
RAMP, FIRST_GAP = 8000, 250 -- after a 429, the gap between calls halves each second

-- When Redis's clock has gone back, a limiter's times go back with it.
function shift_times(limiter, by)
  for _, name in ipairs({ 'next_request', 'next_token', 'paused', 'since', 'probe' }) do
    limiter[name] = limiter[name] and limiter[name] + by
  end
  for _, second in ipairs(limiter.minute) do
    second[1] = second[1] + math.floor(by / 1000)
  end
end

function read_limiter(alias)
  local packed = redis.call('HGET', KEY.LIMITERS, alias)
  local limiter = packed and cmsgpack.unpack(packed)
    or { alias = alias, limits = {}, next_request = 0, next_token = 0, paused = 0, turn = 0, minute = {} }
  if (limiter.written or 0) > now then
    shift_times(limiter, now - limiter.written)
  end
  while limiter.minute[1] and limiter.minute[1][1] + 61 <= now / 1000 do -- {second, tokens}, oldest first
    table.remove(limiter.minute, 1)
  end
  return limiter
end

function write_limiter(limiter)
  limiter.written = now
  redis.call('HSET', KEY.LIMITERS, limiter.alias, cmsgpack.pack(limiter))
end

-- The tokens that a call is likely to use. Pacing by its worst case would leave most of the limit unused.
function expected_tokens(limiter, call)
  return math.ceil(call.input * (limiter.input_share or 0.5) + math.min(call.output, limiter.output or call.output))
end

function gap_per(limit)
  return limit and 60000 / (limit * SHARE) or 0
end

function request_pace(limiter)
  local since = math.max(0, now - limiter.paused)
  local ramp = since < RAMP and FIRST_GAP / 2 ^ (since / 1000) or 0
  local from = math.max(limiter.next_request, limiter.paused, now - BURST)
  return from, math.max(gap_per(limiter.limits.requests), ramp)
end

function token_pace(limiter, tokens)
  local gap = gap_per(limiter.limits.tokens) * tokens
  return math.max(limiter.next_token, now - math.max(BURST, gap)), gap
end

-- When the last minute has room for `tokens`. More than a whole minute's go when it is empty.
function minute_opens(limiter, tokens)
  local excess, opens = tokens - limiter.limits.tokens * SHARE, now
  for _, second in ipairs(limiter.minute) do
    excess = excess + second[2]
  end
  for _, second in ipairs(limiter.minute) do
    if excess > 0 and second[2] > 0 then
      excess, opens = excess - second[2], (second[1] + 61) * 1000
    end
  end
  return opens
end

-- When a call can start, with `ahead` like it going first. Nil while there is no slot for it.
function opens_at(limiter, call, ahead)
  local slots = limiter.limits.slots
  if slots and redis.call('SCARD', KEY.SLOTS .. limiter.alias) + ahead >= slots then
    return nil
  end
  if limiter.probe and limiter.paused > now then
    return ahead == 0 and math.max(now, limiter.probe) or limiter.paused
  end
  local from, gap = request_pace(limiter)
  local opens = math.max(now, from + ahead * gap)
  if limiter.limits.tokens then
    local tokens = expected_tokens(limiter, call)
    from, gap = token_pace(limiter, tokens)
    opens = math.max(opens, from + ahead * gap, minute_opens(limiter, (ahead + 1) * tokens))
  end
  return opens
end

function book(limiter, call)
  local from, gap = request_pace(limiter)
  limiter.next_request = from + gap
  if limiter.limits.tokens then
    call.booked, call.second = expected_tokens(limiter, call), math.floor(now / 1000)
    from, gap = token_pace(limiter, call.booked)
    limiter.next_token = from + gap
    local minute = limiter.minute
    if #minute == 0 or minute[#minute][1] ~= call.second then
      table.insert(minute, { call.second, 0 })
    end
    minute[#minute][2] = minute[#minute][2] + call.booked
  end
end

-- Puts what a call really used, if anything, in place of what was booked for it.
function correct_booking(limiter, call, bill)
  local more = (bill and bill.input + bill.output or 0) - call.booked
  limiter.next_token = limiter.next_token + more * gap_per(limiter.limits.tokens)
  for _, second in ipairs(limiter.minute) do
    second[2] = second[2] + (second[1] == call.second and more or 0)
  end
  if bill then
    local share = bill.input / math.max(1, call.input)
    limiter.input_share = 0.8 * (limiter.input_share or share) + 0.2 * share
    limiter.output = 0.8 * (limiter.output or bill.output) + 0.2 * bill.output
  end
end
