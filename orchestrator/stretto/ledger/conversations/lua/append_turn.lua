-- Adds a step's turn to a conversation, once. A stale attempt adds nothing.
use(request.run)
if not holds(request.path, request.fence) then
  return reply({ outcome = 'stale' })
end
if redis.call('HSETNX', key .. PART.DATA, FIELD.TURN .. request.path, '') == 1 then
  redis.call('RPUSH', KEY.CONVERSATION .. request.conversation, request.turn)
end
return reply({ outcome = 'ok' })
