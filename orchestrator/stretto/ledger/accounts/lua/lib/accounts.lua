-- What the run at hand has spent and reserved. A cost is a whole number of billionths of a dollar.

CHECK_EVERY = 2000 -- milliseconds between checks on whether an open call was lost. Its step's next attempt checks too.

function add_to(hash, field, amount)
  if amount ~= 0 then
    redis.call('HINCRBY', hash, field, amount)
  end
end

function read_usage(path)
  local packed = redis.call('HGET', key .. PART.USAGE, path)
  return packed and cmsgpack.unpack(packed) or { models = {}, settled = {} }
end

function write_usage(path, usage)
  redis.call('HSET', key .. PART.USAGE, path, cmsgpack.pack(usage))
end

function share_of(usage, alias)
  for _, share in ipairs(usage.models) do
    if share.alias == alias then
      return share
    end
  end
  table.insert(usage.models, { alias = alias, input = 0, output = 0, cost = 0, calls = 0 })
  return usage.models[#usage.models]
end

function add_bill(usage, alias, bill)
  local share = share_of(usage, alias)
  share.input, share.output = share.input + bill.input, share.output + bill.output
  share.cost, share.calls = share.cost + bill.cost, share.calls + 1
  if bill.lost or bill.alias then -- an estimate, or a reservation, stands in for the bill
    share.lost = (share.lost or 0) + 1
  end
  for _, part in ipairs({ 'cached', 'cache_write', 'reasoning' }) do
    share[part] = bill[part] and (share[part] or 0) + bill[part] or share[part]
  end
end

function run_tenant()
  if run.tenant == nil then
    run.tenant = redis.call('HGET', key, 'tenant')
  end
  return run.tenant
end

-- Those in which a call of the run at hand must fit.
function run_accounts()
  local accounts = { 'run:' .. run.id, run_tenant() and 'tenant:' .. run.tenant or nil }
  for _, id in ipairs(run_purses()) do
    table.insert(accounts, 'purse:' .. id)
  end
  return accounts
end

-- Each map around the step keeps the cost of its items, so that its progress is one read.
function charge_maps(path, cost)
  for slash, after in path:gmatch('()/%d+()%f[/]') do
    local map, item = path:sub(1, slash - 1), path:sub(1, after)
    if read('steps', map) and read('scopes', item) then
      local children, scope = edit('steps', map).children, edit('scopes', item)
      children.cost, scope.cost = (children.cost or 0) + cost, (scope.cost or 0) + cost
      children.done_cost = scope.closed and (children.done_cost or 0) + cost or children.done_cost
    end
  end
end

function charge(usage, alias, bill, path)
  add_bill(usage, alias, bill)
  charge_tenant(run_tenant() or '', alias, bill)
  add_to(key, 'spent_tokens', bill.input + bill.output)
  add_to(key, 'spent_cost', bill.cost)
  charge_purses(run_purses(), bill)
  add_to(KEY.COUNTERS, 'input_tokens:' .. alias, bill.input)
  add_to(KEY.COUNTERS, 'output_tokens:' .. alias, bill.output)
  count('calls:' .. alias)
  if bill.cost > 0 then
    redis.call('HINCRBYFLOAT', KEY.COUNTERS, 'dollars:' .. alias, bill.cost / 1e9)
    charge_maps(path, bill.cost)
  end
end

-- The run of the call `reserved` has been deleted, and only the accounts that it shared are left.
function charge_orphan(reserved, alias, bill)
  charge_tenant(reserved.tenant or '', alias, bill)
  charge_purses(reserved.purses, bill)
end

-- It names the alias, so that the slot can be freed even after the run has been erased.
function call_name(id, alias)
  return member(id) .. '|' .. alias
end

function find_call(id)
  local packed = redis.call('HGET', key .. PART.CALLS, id)
  return packed and cmsgpack.unpack(packed)
end

function add_open(hash, call, sign)
  add_to(hash, 'open_tokens', sign * (call.input + call.output))
  add_to(hash, 'open_cost', sign * call.cost)
end

function open_call(id, call)
  call.tenant, call.purses = run_tenant() or nil, run_purses()[1] and run.purses
  redis.call('HSET', key .. PART.CALLS, id, cmsgpack.pack(call))
  redis.call('ZADD', KEY.CALLS, now + CHECK_EVERY, call_name(id, call.alias))
  redis.call('SADD', KEY.SLOTS .. call.alias, member(id))
  add_open(key, call, 1)
  if call.tenant or call.purses then
    reserve_for_tenant(call_name(id, call.alias), call)
  end
end

function close_call(id, alias, call)
  redis.call('ZREM', KEY.CALLS, call_name(id, alias))
  redis.call('SREM', KEY.SLOTS .. alias, member(id))
  if call then
    redis.call('HDEL', key .. PART.CALLS, id)
    add_open(key, call, -1)
  end
  local reserved = (not call or call.tenant or call.purses or run_purses()[1]) and free_for_tenant(call_name(id, alias))
  if reserved and not call then -- its run is gone, and it may have been billed in full
    charge_orphan(reserved, alias, reserved)
  end
end

-- A call whose attempt no longer holds its step may have been billed in full.
function close_if_lost(id, call)
  if not holds(call.path, call.fence) then
    close_call(id, call.alias, call)
    local usage = read_usage(call.path)
    charge(usage, call.alias, call, call.path)
    write_usage(call.path, usage)
  end
end

-- What the budget leaves, with nil for a cap that is not set, and how much of that is reserved.
function funds_left(tokens, dollars, spent_tokens, spent_cost, open_tokens, open_cost)
  tokens, dollars = tonumber(tokens), tonumber(dollars)
  return {
    tokens = tokens and math.max(0, tokens - (spent_tokens or 0)),
    cost = dollars and math.max(0, math.floor(dollars * 1e9 + 0.5) - (spent_cost or 0)),
    open_tokens = tonumber(open_tokens) or 0,
    open_cost = tonumber(open_cost) or 0,
  }
end

function read_funds(account)
  local kind, name = account:match('^(%a+):(.*)$')
  if kind == 'tenant' then
    return tenant_funds(name)
  end
  return funds_left(unpack(redis.call('HMGET', (kind == 'run' and KEY.RUN or KEY.PURSE) .. name, unpack(PURSE_FIELDS))))
end

-- Whether `times` such calls fit; and if not, whether it is worth waiting for open calls to settle.
function affords(funds, call, times)
  local tokens = call.input + call.output
  local no_tokens = funds.tokens and tokens > 0 and times * tokens > funds.tokens - funds.open_tokens
  local no_money = funds.cost and call.cost > 0 and times * call.cost > funds.cost - funds.open_cost
  return not (no_tokens or no_money), no_tokens and funds.open_tokens > 0 or no_money and funds.open_cost > 0
end
