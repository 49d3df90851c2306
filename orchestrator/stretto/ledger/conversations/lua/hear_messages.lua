-- Gives an agent the messages that join a model call, the same in every execution. A call that is only replayed
-- gets no new ones. An agent that is about to answer asks with `last`: if there are none, no more are accepted.
use(request.run)
if not holds(request.path, request.fence) then
  return reply({ outcome = 'stale' })
end
local box, values = read_mailbox(), {}
local unheard = #box.heard < box.sent
local known = false
for _, call in ipairs(box.heard) do
  known = known or call == request.call
end
if not known and (request.last or unheard and not request.replayed) then
  box.closed = box.closed or not unheard
  for number = #box.heard + 1, box.sent do
    box.heard[number] = request.call
  end
  write_mailbox(box)
end
for number, call in ipairs(box.heard) do
  if call == request.call then
    values[#values + 1] = redis.call('HGET', key .. PART.DATA, message_field(number))
  end
end
return reply({ outcome = 'ok', heard = box.heard }, values)
