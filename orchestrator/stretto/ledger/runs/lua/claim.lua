-- Gives a ready step to one attempt, with a lease and a fence number.
use(request.run)
local claimed, values = claim(request.claim)
return reply({ claim = claimed }, values)
