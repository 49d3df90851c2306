-- Pausing an alias for the whole fleet: after a 429, or as a circuit breaker when its provider is down.
-- During a long pause one call at a time goes through as a probe, and the first that succeeds ends the pause.

FAILURES_TO_OPEN = 5 -- calls in a row
-- These three are multiples of `retry_delay`, which the request gives as `unit`.
LONGEST_GAP, SLOW_PROBE, FORGOTTEN_AFTER = 16, 60, 300

function pause_alias(limiter, milliseconds, cause)
  if limiter.paused <= now or limiter.cause ~= cause then
    limiter.paused, limiter.since, limiter.cause, limiter.probe = now, now, cause, nil
  end
  limiter.paused = math.max(limiter.paused, now + milliseconds)
end

function lift_pause(limiter)
  limiter.failures, limiter.suspects, limiter.probe = nil, nil, nil
  if limiter.paused > now then
    limiter.paused, limiter.next_request = now, math.min(limiter.next_request, now)
  end
end

function throttle(limiter, milliseconds, unit)
  pause_alias(limiter, milliseconds, 'rate_limit')
  limiter.probe = now + SLOW_PROBE * unit < limiter.paused and now + SLOW_PROBE * unit or nil
end

function is_down(limiter)
  return limiter.paused > now and limiter.cause == 'outage'
end

-- A `suspect` is a request that may have caused its own failure. However often it is sent, it counts once.
function count_failure(limiter, probed, unit, suspect)
  local counted = suspect and limiter.suspects and limiter.suspects[suspect]
  limiter.failures = (limiter.failures or 0) + (counted and 0 or 1)
  if suspect and limiter.failures < FAILURES_TO_OPEN then
    limiter.suspects = limiter.suspects or {}
    limiter.suspects[suspect] = true
  end
  if limiter.failures >= FAILURES_TO_OPEN and (limiter.paused <= now or probed) then
    pause_alias(limiter, FORGOTTEN_AFTER * unit, 'outage')
    limiter.probe = now + math.min(math.max(unit, (now - limiter.since) / 2), LONGEST_GAP * unit)
  end
end
