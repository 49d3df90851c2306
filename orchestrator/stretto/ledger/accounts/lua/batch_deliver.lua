-- Settles some of a batch's items and wakes their steps, or puts them back in the queue.
local entries = {}
for n, id in ipairs(request.fields or {}) do
  entries[id] = ARGV[n + 1]
end
for _, delivery in ipairs(request.deliveries) do
  local item = read_item(delivery.item)
  if item and item.batch == request.name then -- or this has been done before
    if entries[delivery.item] then
      redis.call('HDEL', KEY.BATCH_ITEMS, delivery.item)
      guarded(item.run, settle_item, item, delivery.bill or delivery.lost and item.call, entries[delivery.item])
    else
      queue_item(delivery.item, item)
    end
  end
end
return reply({})
