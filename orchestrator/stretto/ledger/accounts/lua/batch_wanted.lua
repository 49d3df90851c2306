-- Counts those of some items for which a step still waits.
local wanted = 0
for _, id in ipairs(request.items) do
  local item = read_item(id)
  if item then
    use(item.run)
    local readable, waits = pcall(is_wanted, item)
    wanted = wanted + (readable and waits and 1 or 0)
  end
end
return reply({ wanted = wanted })
