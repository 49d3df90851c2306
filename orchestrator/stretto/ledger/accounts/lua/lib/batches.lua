-- The requests that wait for a provider's batch service, and the batches that they are put in.

function read_item(id)
  local packed = redis.call('HGET', KEY.BATCH_ITEMS, id)
  return packed and cmsgpack.unpack(packed)
end

function write_item(id, item)
  redis.call('HSET', KEY.BATCH_ITEMS, id, cmsgpack.pack(item))
end

function read_batch()
  local packed = redis.call('HGET', KEY.BATCHES .. request.lane, request.name)
  return packed and cmsgpack.unpack(packed)
end

function write_batch(batch)
  redis.call('HSET', KEY.BATCHES .. request.lane, request.name, cmsgpack.pack(batch))
end

function queue_item(id, item)
  item.batch = nil
  write_item(id, item)
  redis.call('ZADD', KEY.BATCH_QUEUE .. request.lane, now, id)
  redis.call('SADD', KEY.BATCH_LANES, request.lane)
end

-- Whether the item's step still waits for it. Its run must be the one at hand.
function is_wanted(item)
  local step = read('steps', item.call.path)
  return step and not step.ended and redis.call('HEXISTS', key .. PART.DATA, item.field) == 1
end

-- Frees what the item reserved and charges `bill`. `entry` replaces the request in the journal, even of a step that
-- was cancelled, so that a resume does not pay again.
function settle_item(item, bill, entry)
  local path, alias = item.call.path, item.call.alias
  local step = read('steps', path)
  if not step then -- its run has been deleted, and only its tenant's account is left
    local reserved = free_for_tenant(call_name(item.call_id, alias))
    return reserved and bill and charge_orphan(reserved, alias, bill)
  end
  redis.call('SREM', key .. PART.BATCHED, item.call_id)
  close_call(item.call_id, alias, item.call)
  if bill then
    local usage = read_usage(path)
    charge(usage, alias, bill, path)
    write_usage(path, usage)
  end
  if entry and redis.call('HEXISTS', key .. PART.DATA, item.field) == 1 then
    redis.call('HSET', key .. PART.DATA, item.field, entry)
  end
  if step.state == 'running' or is_delayed(step) then -- one that runs may have read the journal already
    notify(path, edit('steps', path))
  end
end
