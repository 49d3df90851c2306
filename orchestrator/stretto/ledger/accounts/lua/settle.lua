-- Ends a call: frees what it reserved, charges what it used, and journals its reply.
use(request.run)
if redis.call('EXISTS', key) == 0 then
  return reply({ outcome = 'stale' })
end
local path, alias, holding = request.path, request.alias, holds(request.path, request.fence)
local call = request.reserved and find_call(request.id)
local usage, accounts = read_usage(path), run_accounts()

-- A reservation that is gone was charged as lost, or this request has come before.
local fresh = call or not request.reserved
for _, id in ipairs(usage.settled) do
  fresh = fresh and id ~= request.id
end
if holding then
  store()
end
if not fresh then
  return reply({ outcome = holding and 'ok' or 'stale', refusals = usage.refused })
end

if holding and request.token then
  emit('token', path, request.token)
end
if call then
  close_call(request.id, alias, call)
else
  usage.settled = { request.id, unpack(usage.settled, 1, math.min(#usage.settled, 15)) }
end
local bill = request.bill or request.lost and call
if bill then
  bill.lost = request.lost
  charge(usage, alias, bill, path)
  usage.refused = nil
  usage.held = request.lost and usage.held or nil
end
local limiter, probed = read_limiter(alias), call and call.probe
local recovered = request.bill and not request.lost and (probed or limiter.failures and limiter.paused <= now)
if recovered then
  lift_pause(limiter)
elseif request.unavailable then
  count_failure(limiter, probed, request.unit, request.suspect)
elseif probed and not request.pause then -- it ended in a way that says nothing of the provider
  limiter.probe = limiter.probe and now
elseif request.pause then
  usage.refused = probed and (usage.refused or 1) or (usage.refused or 0) + 1 -- a probe costs its step nothing
  local delay = request.pause * (request.doubling and 2 ^ math.min(usage.refused - 1, 3) or 1)
  throttle(limiter, delay, request.unit)
  count('throttled:' .. alias)
  if holding then
    emit('task_throttled', path, { model = alias, delay = delay / 1000 })
  end
end
write_usage(path, usage)

if probed or recovered or request.unavailable or request.pause or call and call.limited then
  if call and call.booked and not request.lost then
    correct_booking(limiter, call, request.bill)
  end
  advance_model(limiter)
end
for _, account in ipairs(call and accounts or {}) do
  advance_account(account)
end
return reply({ outcome = holding and 'ok' or 'stale', refusals = usage.refused, down = is_down(limiter) })
