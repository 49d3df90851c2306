-- A run shares its budget with the runs that it starts, which may outlive it. So their spending is also kept in a
-- purse under its id, which lapses once none of them could be resumed.
PURSE_FIELDS = { 'budget_tokens', 'budget_dollars', 'spent_tokens', 'spent_cost', 'open_tokens', 'open_cost' }

-- The ids of those that the run at hand pays from.
function run_purses()
  if not run.purses then
    run.purses = {}
    for id in (redis.call('HGET', key, 'purses') or ''):gmatch('%S+') do
      table.insert(run.purses, id)
    end
  end
  return run.purses
end

function add_to_purses(purses, field, amount)
  for _, id in ipairs(purses or {}) do
    if redis.call('EXISTS', KEY.PURSE .. id) == 1 then
      add_to(KEY.PURSE .. id, field, amount)
    end
  end
end

function charge_purses(purses, bill)
  add_to_purses(purses, 'spent_tokens', bill.input + bill.output)
  add_to_purses(purses, 'spent_cost', bill.cost)
end

-- `change` is 1 when the run at hand starts or is resumed, and -1 when it ends.
function count_payer(change)
  for _, id in ipairs(run_purses()) do
    local purse = KEY.PURSE .. id
    if redis.call('HINCRBY', purse, 'runs', change) > 0 then
      redis.call('PERSIST', purse)
    else
      redis.call('PEXPIRE', purse, redis.call('HGET', purse, 'retention') or 1)
    end
  end
end

-- The purses of a run that the one at hand starts. Only the first of a line of runs opens one, or one with a budget.
function share_purses(retention)
  local purses, purse = run_purses(), KEY.PURSE .. run.id
  local funds = redis.call('HMGET', key, unpack(PURSE_FIELDS))
  if purses[#purses] ~= run.id and (#purses == 0 or tonumber(funds[1]) or tonumber(funds[2])) then
    redis.call('HSET', purse, 'runs', 1, 'retention', retention)
    for n = 1, 4 do
      redis.call('HSET', purse, PURSE_FIELDS[n], funds[n] or n > 2 and 0 or '')
    end
    table.insert(purses, run.id)
    redis.call('HSET', key, 'purses', table.concat(purses, ' '))
    -- A call that is open gives its reservation back to the purses that it names.
    for _, id in ipairs(redis.call('HKEYS', key .. PART.CALLS)) do
      local call = find_call(id)
      call.purses = { unpack(call.purses or {}) }
      table.insert(call.purses, run.id)
      add_open(purse, call, 1)
      redis.call('HSET', key .. PART.CALLS, id, cmsgpack.pack(call))
      redis.call('HSET', KEY.TENANT_CALLS, call_name(id, call.alias), cmsgpack.pack(call))
    end
  end
  return table.concat(purses, ' ')
end
