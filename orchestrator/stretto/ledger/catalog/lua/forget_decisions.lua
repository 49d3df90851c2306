-- Removes decisions from the record.
even_if_full()
for _, id in ipairs(request.ids) do
  local packed = redis.call('HGET', KEY.DECISIONS, id)
  if packed then
    index_decision(id, cmsgpack.unpack(packed), false)
    redis.call('HDEL', KEY.DECISIONS, id)
  end
end
return reply({})
