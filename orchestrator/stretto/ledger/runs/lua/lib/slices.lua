-- Redis runs one script at a time, so a move stops once it has touched a few hundred records, and leaves the rest
-- as a slice. Whoever comes next takes that slice: the move's own caller, or after a crash any worker's tick.

function spent()
  return room <= 0
end

-- `slice.kind` names its function in `take_slice`.
function defer(slice)
  redis.call('RPUSH', key .. PART.SLICES, cmsgpack.pack(slice))
  redis.call('ZADD', KEY.SLICED, 'NX', now, run.id)
  unfinished = true
end

-- The scope stays open until the slice has been taken, even if it has no live step meanwhile.
function defer_in(name, slice)
  local scope = edit('scopes', name)
  scope.active, slice.scope = scope.active + 1, name
  defer(slice)
end

function take_slice(slice)
  local takers = {
    roots = open_more_roots,
    edges = follow_more_edges,
    child = open_child,
    items = open_more_scopes,
    halt = sweep,
    revive = revive_steps,
    unpark = unpark,
  }
  takers[slice.kind](slice)
  if slice.scope then
    leave_scope(slice.scope)
  end
end

-- Takes the run's slices while there is room. Says whether any is left.
function take_slices()
  while not spent() do
    local packed = redis.call('LPOP', key .. PART.SLICES)
    if not packed then
      break
    end
    room = room - 1
    take_slice(cmsgpack.unpack(packed))
  end
  local left = redis.call('EXISTS', key .. PART.SLICES) == 1
  if not left then
    redis.call('ZREM', KEY.SLICED, run.id)
  end
  return left
end
