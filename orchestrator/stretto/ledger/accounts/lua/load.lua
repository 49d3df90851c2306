-- Says how full Redis is, and why it would refuse a run of `tenant`, if that is given. It changes nothing.
local share = fullness(0)
local refusal = request.tenant and overload(request.tenant)
return reply({ refusal = refusal, crowded = share >= CROWDED, full = share >= FULL, filling = share >= 0.8 * CROWDED })
