-- Writes a piece of each of a worker's replies that has one, and names those whose run has a listener.
-- A stale attempt writes nothing.
local heard = {}
for n, piece in ipairs(request.pieces) do
  local id, path, fence = unpack(piece[1])
  if piece[2] and guarded(id, holds, path, fence) then
    emit('token', path, piece[2])
  end
  if tonumber(redis.call('ZSCORE', KEY.LISTENED, id) or 0) > now then
    heard[#heard + 1] = n - 1
  end
end
return reply({ heard = heard })
