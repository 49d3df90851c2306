"""What holds of the ledger between any two moves: all that is stored is declared, and the indexes agree."""

import re
from collections import Counter

import msgspec

from stretto.ledger.schema import fields, keys, rows
from stretto.ledger.schema.keys import Part
from stretto.ledger.schema.states import LIVE
from stretto.ledger.schema.summaries import SummaryRow

ROWS = {
    Part.STEPS: rows.StepRow,
    Part.SCOPES: rows.ScopeRow,
    Part.QUESTIONS: rows.QuestionRow,
    Part.USAGE: rows.UsageRow,
    Part.CALLS: rows.Reservation,
    Part.HALTS: rows.Halt,
}


def _constants(module):
    return [value for name, value in vars(module).items() if name.isupper() and isinstance(value, str)]


def _declared(name, known):
    return any(name.startswith(each) if each.endswith(":") else name == each for each in known)


def _check_fields(stored, kind):
    assert set(stored or ()) <= set(kind.__struct_fields__), f"{stored} has a field that {kind} lacks"


def _rows(redis, run_id, part):
    found = {}
    for name, packed in redis.hgetall(keys.run(run_id, part)).items():
        stored = msgspec.msgpack.decode(packed)
        _check_fields(stored, ROWS[part])
        _check_fields(stored.get("children"), rows.ChildScopes)
        found[name.decode()] = msgspec.convert(stored, ROWS[part])
    return found


def _slices(redis, run_id):
    stored = [msgspec.msgpack.decode(each) for each in redis.lrange(keys.run(run_id, Part.SLICES), 0, -1)]
    assert not stored or redis.zscore(keys.SLICED, run_id) is not None
    for each in stored:
        _check_fields(each, rows.Slice)
    return msgspec.convert(stored, list[rows.Slice])


def _members(redis, index, run_id):
    found = (member.decode().partition("|") for member in redis.zrange(index, 0, -1))
    return {path for run, _, path in found if run == run_id}


def check_run(redis, run_id):
    """Of a run that nobody is moving."""
    meta = {name.decode(): value.decode() for name, value in redis.hgetall(keys.run(run_id)).items()}
    assert all(_declared(name, fields.RUN_FIELDS) for name in meta), meta
    for name in redis.hkeys(keys.run(run_id, Part.DATA)):
        assert _declared(name.decode(), _constants(fields)), name
    if "damaged" in meta:
        assert meta["status"] == "failed"
        return
    stored = {part: _rows(redis, run_id, part) for part in ROWS}
    steps, scopes, questions = stored[Part.STEPS], stored[Part.SCOPES], stored[Part.QUESTIONS]
    slices = _slices(redis, run_id)

    def having(*states):
        return {path for path, step in steps.items() if step.state in states}

    live = [*redis.zrange(keys.run(run_id, Part.ACTIVE), 0, -1), *redis.smembers(keys.run(run_id, Part.LIVE))]
    assert sorted(map(bytes.decode, live)) == sorted(having(*LIVE))
    assert set(stored[Part.HALTS]) <= having("nested") | {name for name in scopes if scopes[name].active}
    assert _members(redis, keys.LEASES, run_id) == having("running")
    due = {
        (path, key.decode()) for key in redis.keys(f"{keys.DUE}*") for path in _members(redis, key, run_id)
    }
    assert due == {(path, keys.DUE + steps[path].queue) for path in having("ready")}
    timed = _members(redis, keys.TIMERS, run_id)
    open_scopes = {name for name, scope in scopes.items() if scope.active}
    resting = having("asking", "nested", "sleeping", "listening")
    assert having("delayed", "sleeping") <= timed <= having("delayed") | resting | open_scopes
    if "journal_indexed" in meta:  # format 1 did not count them
        assert int(meta.get("resting", 0)) == len(resting)
    waits = [
        entry.decode().partition("\n")[2][15:] for entry in redis.zrange(keys.run(run_id, Part.WAITS), 0, -1)
    ]
    assert sorted(waits) == sorted(having("sleeping", "listening"))
    indexes = [*redis.keys(f"{keys.HELD}*"), keys.run(run_id, Part.PARKED).encode()]
    held = {(path, index.decode()) for index in indexes for path in _members(redis, index, run_id)}
    assert held == {(path, step.held) for path, step in steps.items() if step.held}
    assert {path for path, _ in held} == {path for path in having("ready") if steps[path].epoch is None}
    speaking = {path for line in redis.keys(f"{keys.SPEAKERS}*") for path in _members(redis, line, run_id)}
    taking = {path for path, step in steps.items() if step.conversation}
    booked = {path for _, path in scopes[""].booked or () if meta["status"] == "running"}
    assert taking <= speaking <= (taking & having(*LIVE)) | booked
    if tenant := meta.get("tenant"):
        placed = bool(redis.sismember(keys.WORKING + tenant, run_id))
        queued = redis.zscore(keys.QUEUED + tenant, run_id) is not None
        assert placed + queued == bool(having(*LIVE) - resting) or slices
    assert {question.step for question in questions.values()} == having("asking")
    active = Counter(steps[path].scope for path in having(*LIVE))
    active.update(each.scope for each in slices if each.scope is not None)
    assert {name: scopes[name].active for name in open_scopes} == active
    opened = Counter(scopes[name].parent for name in open_scopes if name)
    opened.update(each.parent for each in slices if each.kind == "child")
    assert Counter({path: steps[path].children.open for path in having("nested")}) == opened
    opening = {path for path in having("nested") if steps[path].children.opening}
    assert opening == {each.path for each in slices if each.kind == "items"}
    assert having("nested") == opening | set(opened)
    ended = meta["status"] != "running"
    assert ended == (not active) == ("ended" in meta) == (redis.zscore(keys.FINISHED, run_id) is not None)
    if ended:
        assert (redis.zscore(keys.UNARCHIVED, run_id) is None) == ("expiring" in meta)
    else:
        assert redis.zscore(keys.UNARCHIVED, run_id) is redis.zscore(keys.EXPIRES, run_id) is None


def _check_listing(redis, runs):
    """Each run is in Redis or in the archive, and is listed under its status and no other."""
    rows = {
        name.decode(): msgspec.msgpack.decode(row, type=SummaryRow)
        for name, row in redis.hgetall(keys.ARCHIVED).items()
    }
    assert not runs & rows.keys()
    statuses = {run_id: row.status for run_id, row in rows.items() if not row.expiring}
    for run_id in runs:
        status, expiring = redis.hmget(keys.run(run_id), "status", "expiring")
        statuses |= {} if expiring else {run_id: status.decode()}
    listed = {
        (entry.decode()[11:], key.decode().removeprefix(keys.INDEX).partition(":")[0])
        for key in redis.keys(f"{keys.INDEX}*")
        for entry in redis.zrange(key, 0, -1)
    }
    assert listed == set(statuses.items())


def check_ledger(redis):
    """Of a Redis in which nobody is moving any run."""
    families = [family for family in _constants(keys) if family != keys.RUN]
    runs, parts = set(), set()
    for key in map(bytes.decode, redis.keys("{stretto}:*")):
        if found := re.fullmatch(f"{re.escape(keys.RUN)}([^:]+)(?::(.+))?", key):
            assert found[2] is None or _declared(found[2], list(Part)), key
            (parts if found[2] else runs).add(found[1])
        else:
            assert _declared(key, families), key
    assert parts <= runs, "a run has left keys behind"
    assert all(_declared(name.decode(), fields.COUNTERS) for name in redis.hkeys(keys.COUNTERS))
    for tenant in redis.keys(f"{keys.TENANT}*"):
        assert all(_declared(name.decode(), fields.TENANT_FIELDS) for name in redis.hkeys(tenant))
    for limiter in redis.hvals(keys.LIMITERS):
        _check_fields(msgspec.msgpack.decode(limiter), rows.Limiter)
    _check_listing(redis, runs)
    for run_id in runs:
        check_run(redis, run_id)
