-- Removes all that Redis has of a conversation, and notes that its blobs must follow.
-- With `unused`, only if it has been so for that long.
local conversation = request.conversation
local live, broken = draft_owners()
if request.unused then
  local used = tonumber(redis.call('ZSCORE', KEY.CONVERSATIONS, conversation))
  if not used or used > now - request.unused then
    return reply({ outcome = 'stale' })
  elseif live[1] then
    touch_conversation()
    return reply({ outcome = 'stale' })
  end
end
redis.call('UNLINK', KEY.CONVERSATION .. conversation)
for _, owners in ipairs({ live, broken }) do
  for _, owner in ipairs(owners) do
    drop_draft(owner)
  end
end
redis.call('HDEL', KEY.CONVERSATION_HEADS, conversation)
for _, index in ipairs({ KEY.CONVERSATIONS, KEY.CONVERSATION_NAMES, KEY.WARM_CONVERSATIONS }) do
  redis.call('ZREM', index, conversation)
end
redis.call('ZADD', KEY.DELETED_CONVERSATIONS, now, conversation)
return reply({ outcome = 'ok' })
