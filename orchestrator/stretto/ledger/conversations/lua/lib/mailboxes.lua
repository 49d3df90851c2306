-- The messages that are sent to the agent at `request.path`. `heard` has the model call that each has joined.

function read_mailbox()
  local packed = redis.call('HGET', key .. PART.DATA, FIELD.MAILBOX .. request.path)
  return packed and cmsgpack.unpack(packed) or { sent = 0, heard = {} }
end

function write_mailbox(box)
  redis.call('HSET', key .. PART.DATA, FIELD.MAILBOX .. request.path, cmsgpack.pack(box))
end

function message_field(number)
  return FIELD.MESSAGE .. number .. ':' .. request.path
end
