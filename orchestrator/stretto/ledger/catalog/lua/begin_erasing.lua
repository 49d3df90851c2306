-- Notes an erasure. It frees memory, so it must be able to begin when Redis is full.
even_if_full()
redis.call('SADD', KEY.ERASING, request.owner)
return reply({})
