-- Keeps other workers off a large run that is still being written to the archive.
even_if_full()
redis.call('ZADD', KEY.UNARCHIVED, 'XX', now + request.lease, request.run)
return reply({})
