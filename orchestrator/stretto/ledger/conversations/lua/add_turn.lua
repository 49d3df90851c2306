-- Replaces a draft by its turn, once: for the attempt that holds its step, or for anyone if it broke off.
if request.fence then
  use(request.run)
  if not holds(request.path, request.fence) then
    return reply({ outcome = 'stale' })
  end
  redis.call('HSET', key .. PART.DATA, FIELD.TURN .. request.path, '')
elseif is_under_way(request.owner) then -- it has been resumed
  return reply({ outcome = 'ok' })
end
local newest = 0
if drop_draft(request.owner) then
  newest = redis.call('RPUSH', KEY.CONVERSATION .. request.conversation, request.turn)
  if request.fence then
    touch_conversation()
  end
end
return reply({ outcome = 'ok', newest = newest })
