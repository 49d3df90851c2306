-- New work is refused well before Redis is full, so that the work in it can finish.
CROWDED, FULL = 0.5, 0.75 -- the shares of its memory from which heavy users are refused, and everyone
FEW = 32 -- runs in Redis, with which nobody is a heavy user

-- The share of its memory that Redis would use with `more` bytes. With no maxmemory, that is the machine's.
function fullness(more)
  local report = redis.pcall('INFO', 'memory')
  local function figure(name)
    return type(report) == 'string' and tonumber(report:match('\n' .. name .. ':(%d+)')) or 0
  end
  local most = figure('maxmemory') > 0 and figure('maxmemory') or figure('total_system_memory')
  return most > 0 and (figure('used_memory') - figure('mem_not_counted_for_evict') + more) / most or 0
end

-- Archived runs count too, as each leaves a summary until it expires.
function is_heavy(tenant)
  local ended = 0
  for _, status in ipairs({ 'succeeded', 'failed', 'cancelled' }) do
    ended = ended + redis.call('ZCARD', KEY.INDEX .. status .. ':tenant=' .. tenant)
  end
  return redis.call('ZCARD', KEY.RESIDENT .. tenant) >= FEW
    or ended > math.max(1000, redis.call('HLEN', KEY.ARCHIVED) / 10)
end

-- Why the tenant may not start a run now, if it may not. One with no tenant has ''.
function overload(tenant)
  local most = tenant ~= '' and tonumber(redis.call('HGET', KEY.TENANT .. tenant, 'max_queued'))
  if most and redis.call('ZCOUNT', KEY.RESIDENT .. tenant, 0, 0) >= most then
    return 'queued'
  end
  local size = 0
  for _, argument in ipairs(ARGV) do
    size = size + #argument
  end
  local share = fullness(size)
  return share >= FULL and 'full' or share >= CROWDED and is_heavy(tenant) and 'crowded' or nil
end
