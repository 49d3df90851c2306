-- A worker is alive, though too busy to renew its leases. They last, and it stays listed, for one lease more.
redis.call('ZREMRANGEBYSCORE', KEY.VOUCHED, '-inf', now) -- first, for a full Redis lets a script write once it has deleted
redis.call('ZADD', KEY.VOUCHED, now + request.lease, request.worker)
redis.call('ZADD', KEY.WORKERS, 'XX', now + request.lease, request.worker)
return reply({})
