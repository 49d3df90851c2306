-- Gives an attempt the next turn of a conversation, which it keeps until its step ends, or a place in the line.
local step = held()
if not step then
  return reply({ outcome = 'stale' })
end
local line = KEY.SPEAKERS .. request.conversation
if step.conversation and step.conversation ~= request.conversation then
  leave_conversation(step.conversation, request.path)
end
step.conversation = request.conversation
redis.call('ZADD', line, 'NX', redis.call('HGET', key, 'created') * 1000, member(request.path))
local outcome = redis.call('ZSCORE', line, member(request.path)) == '0' and 'go' or turn_verdict(request.path, step)
if outcome == 'go' then
  redis.call('ZADD', line, 0, member(request.path))
end
return reply({ outcome = outcome })
