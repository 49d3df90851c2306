-- Those in an index that have been there for `age`. One that is warm or deleted is due again after a lease.
local index = ({ warm = KEY.WARM_CONVERSATIONS, deleted = KEY.DELETED_CONVERSATIONS, all = KEY.CONVERSATIONS })[request.index]
local due = redis.call('ZRANGEBYSCORE', index, '-inf', now - request.age, 'LIMIT', 0, 50)
for _, conversation in ipairs(request.index ~= 'all' and due or {}) do
  redis.call('ZADD', index, now + request.lease - request.age, conversation)
end
return reply({ due = due })
