-- A conversation with nothing left in Redis needs no further look. Any other gets one later.
if redis.call('EXISTS', KEY.CONVERSATION .. request.conversation, KEY.DRAFTS .. request.conversation) == 0 then
  redis.call('ZREM', KEY.WARM_CONVERSATIONS, request.conversation)
end
return reply({})
