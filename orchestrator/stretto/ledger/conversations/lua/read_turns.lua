-- A conversation's head, the owners of its drafts, and the turns that are in Redis.
local live, broken = draft_owners()
local newest = KEY.CONVERSATION .. request.conversation
local head = read_head()
return reply(
  { head = head, count = head.stored + redis.call('LLEN', newest), live = live, broken = broken },
  request.turns and redis.call('LRANGE', newest, 0, -1) or {}
)
