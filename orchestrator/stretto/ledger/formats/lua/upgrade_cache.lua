-- In format 2 a cache entry also named the step that was still making it. That step now has its line's place.
local function take_over(name, path)
  local step = read('steps', path)
  if step and not step.ended then
    edit('steps', path).lines = step.lines or {}
    step.lines['cache:' .. name] = 0
    set_place('cache:' .. name, path, PLACED)
    redis.call('DEL', KEY.CACHE .. name)
  end
end

for _, name in ipairs(upgrading() and request.names or {}) do
  local id, path = (redis.call('GET', KEY.CACHE .. name) or ''):match('^([^|]*)|(.*)$')
  if id then
    guarded(id, take_over, name, path)
  end
end
return reply({})
