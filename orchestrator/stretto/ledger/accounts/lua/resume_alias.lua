-- Lifts an alias's pause by hand, and calls the steps that wait for it.
local limiter = read_limiter(request.alias)
lift_pause(limiter)
advance_model(limiter)
return reply({})
