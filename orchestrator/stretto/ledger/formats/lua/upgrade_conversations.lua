-- Before format 3, no index listed the conversations. Each counts as used now, and workers move its turns out.
for _, conversation in ipairs(upgrading() and request.conversations or {}) do
  request.conversation = conversation
  touch_conversation()
end
return reply({})
