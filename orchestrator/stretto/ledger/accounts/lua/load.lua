-- Says how full Redis is. It changes nothing.
local share = fullness(0)
return reply({ crowded = share >= CROWDED, full = share >= FULL, filling = share >= 0.8 * CROWDED })
