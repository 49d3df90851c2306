-- Notes that a submission is uploading. Its start takes the note away.
redis.call('ZADD', KEY.ORPHANS, now, request.run)
redis.call('SADD', KEY.UPLOADING, request.run)
return reply({})
