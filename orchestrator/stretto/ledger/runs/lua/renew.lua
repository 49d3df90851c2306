-- Extends a worker's leases, and names the attempts that have lost theirs.
local lost = {}
for n, attempt in ipairs(request.attempts) do
  if guarded(attempt[1], holds, attempt[2], attempt[3]) then
    if redis.call('ZREM', KEY.LEASES, member(attempt[2])) == 1 then -- a full Redis lets a script write once it has deleted
      redis.call('ZADD', KEY.LEASES, now + request.lease, member(attempt[2]))
    end
  else
    lost[#lost + 1] = n - 1
  end
end
return reply({ lost = lost })
