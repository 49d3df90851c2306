-- Adds an owner to a thing, or takes owners away. An entry is a `belongings._Entry`, as JSON.
local owners = KEY.OWNERS .. request.thing

local function apply(command, entry)
  local owner = cjson.decode(entry).owner
  redis.call(command, owners, entry)
  for _, facet in ipairs(owner_facets(owner.tenant, owner.tags)) do
    redis.call(command, KEY.OWNED .. facet, entry)
  end
end

if request.add then
  apply('SADD', request.add)
end
for _, entry in ipairs(request.release and redis.call('SMEMBERS', owners) or { request.remove }) do
  if entry ~= request.keep then
    apply('SREM', entry)
  end
end
return reply({})
