-- Goes on with a long move. Its steps get the epoch of the move's first slice, so that they are planned together.
use(request.run)
run.epoch = request.first_epoch
unfinished = take_slices()
return reply({})
