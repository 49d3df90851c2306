-- Moves a slice of a lane's queue into a batch, and drops the requests that no step waits for any more.
local queue = KEY.BATCH_QUEUE .. request.lane
local batch = read_batch() or { name = request.name, created = now, count = 0, size = 0 }
local ids = batch.tried and {} or redis.call('ZRANGE', queue, 0, 199)
local more = #ids == 200
write_batch(batch)
for _, id in ipairs(ids) do
  local item = read_item(id)
  if not guarded(item.run, is_wanted, item) then
    redis.call('HDEL', KEY.BATCH_ITEMS, id)
    guarded(item.run, settle_item, item)
  elseif batch.count > 0 and (batch.count >= request.most or batch.size + item.size > request.largest) then
    more = false
    break
  else
    item.batch, batch.count, batch.size = batch.name, batch.count + 1, batch.size + item.size
    write_item(id, item)
    redis.call('RPUSH', KEY.BATCH .. batch.name, id)
  end
  redis.call('ZREM', queue, id)
end
write_batch(batch)
return reply({ batch = batch, more = more })
