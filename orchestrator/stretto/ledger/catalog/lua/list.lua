-- Reads the next entries that are in all the indexes of a group, for each group. It changes nothing.
-- `floors` has the last entry that was looked at in each group that has more.
local found, floors = {}, {}
for _, indexes in ipairs(request.groups) do
  for n, index in ipairs(indexes) do
    indexes[n] = KEY.INDEX .. index
  end
  local smallest, size = indexes[1], math.huge
  for _, index in ipairs(#indexes > 1 and indexes or {}) do
    local within = redis.call('ZLEXCOUNT', index, request.oldest, request.newest)
    if within < size then
      smallest, size = index, within
    end
  end
  local entries = request.ascending
      and redis.call('ZRANGEBYLEX', smallest, request.oldest, request.newest, 'LIMIT', 0, request.count)
    or redis.call('ZREVRANGEBYLEX', smallest, request.newest, request.oldest, 'LIMIT', 0, request.count)
  floors[#floors + 1] = entries[request.count]
  for _, index in ipairs(indexes) do
    if index ~= smallest and #entries > 0 then
      local kept = {}
      for n, score in ipairs(redis.call('ZMSCORE', index, unpack(entries))) do
        kept[#kept + 1] = score and entries[n] or nil
      end
      entries = kept
    end
  end
  for _, entry in ipairs(entries) do
    found[#found + 1] = entry
  end
end
return reply({ entries = found, floors = floors })
