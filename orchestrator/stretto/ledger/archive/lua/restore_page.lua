-- Adds a page of an archived run to a staging key, once. ARGV has a command for each item, less the key.
local staged = KEY.STAGING .. request.staged
if size_of(staged) == request.offset then
  local first = 2
  for _, width in ipairs(request.widths) do
    redis.call(ARGV[first], staged, unpack(ARGV, first + 1, first + width - 1))
    first = first + width
  end
  redis.call('EXPIRE', staged, request.seconds)
end
return reply({})
