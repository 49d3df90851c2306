-- What a run that has not ended is doing. It follows from its steps, and is worked out at the end of a move.

function live_status(counts)
  if counts.asking > 0 then
    return 'asking'
  elseif redis.call('EXISTS', key .. PART.QUESTIONS) == 1 then
    return 'waiting'
  elseif redis.call('EXISTS', key .. PART.PARKED) == 1 then
    return 'queued'
  elseif not counts.at_rest then
    return 'running'
  end
  return counts.waiting > 0 and 'waiting' or counts.sleeping > 0 and 'sleeping' or counts.queued > 0 and 'queued' or 'running'
end

function take_stock(stirred)
  local names = { 'status', 'listed', 'asking', 'resting', 'resting:waiting', 'resting:sleeping', 'resting:queued' }
  local found, counts = redis.call('HMGET', key, unpack(names)), {}
  for n = 3, #names do
    counts[names[n]:match('%a+$')] = tonumber(found[n] or 0)
  end
  if found[1] ~= 'running' or found[2] == 'running' and counts.resting == 0 and not stirred then
    return
  end
  counts.at_rest = redis.call('ZCARD', key .. PART.ACTIVE) <= counts.resting
  local status = live_status(counts)
  if status ~= found[2] then
    relist(status)
  end
  give_way(counts.at_rest, counts.waiting + counts.sleeping + counts.asking > 0)
end

-- `stirred` says that the status may have changed although no step rests.
function review(stirred)
  local reviewed = run
  if reviewed.stirred == nil then
    last_acts[#last_acts + 1] = function()
      use(reviewed.id)
      stirred, reviewed.stirred = reviewed.stirred, nil
      take_stock(stirred)
    end
  end
  reviewed.stirred = reviewed.stirred or stirred or false
end
