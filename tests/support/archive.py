"""Archiving by hand, and crashes in the middle of it."""

import itertools
from contextlib import contextmanager, suppress

import msgspec
import pytest

from stretto.ledger.schema import keys
from tests.support.cluster import until
from tests.support.moves import HandRun, workflow

_READ = {
    b"hash": lambda redis, key: redis.hgetall(key),
    b"set": lambda redis, key: redis.smembers(key),
    b"zset": lambda redis, key: redis.zrange(key, 0, -1, withscores=True),
    b"list": lambda redis, key: redis.lrange(key, 0, -1),
    b"stream": lambda redis, key: redis.xrange(key),
    b"string": lambda redis, key: redis.get(key),
}


def archive_all(ledger, retention=3600):
    """Archive every ended run now, even one that a dead worker had claimed. Gives their ids."""
    redis, now = ledger._connection.redis, ledger.now()
    for run_id in redis.zrange(keys.UNARCHIVED, 0, -1):
        if redis.hget(keys.run(run_id.decode()), "archivings") or redis.zscore(keys.UNARCHIVED, run_id) > now:
            redis.zadd(keys.UNARCHIVED, {run_id: 0}, xx=True)
    claimed, _ = ledger.archive.claim(0, 0.001, retention, 1000)
    return [due.run for due in claimed if ledger.archive.store(due, 0.001)]


def contents(redis, run_id):
    """All of a run's keys, less the fields that count its trips to the archive."""
    found = {key: _READ[redis.type(key)](redis, key) for key in redis.keys(f"{keys.run(run_id)}*")}
    for name in (b"archivings", b"restored", b"retention"):
        found.get(keys.run(run_id).encode(), {}).pop(name, None)
    return found


def used_memory(redis):
    """The bytes that Redis has allocated for data, without its scripts and its clients' buffers."""
    until(lambda: not redis.info("memory")["lazyfree_pending_objects"])
    stats = redis.memory_stats()
    return stats["dataset.bytes"] + stats["db.0"]["overhead.hashtable.main"]


def bytes_per_run(cluster, count, options):
    """Redis's bytes for a run of one step with 2 KB of output, before and after it is archived.

    `options` gives the keywords of `submit` for a run's number.
    """
    redis, ledger, sizes = cluster.redis, cluster.services.ledger, []
    for numbers in (range(140), range(140, 140 + count)):  # the first outgrow Redis's compact encodings
        for number in numbers:
            hand = HandRun.__new__(HandRun)
            hand.ledger, hand.moves = ledger, ledger.moves
            hand.id = cluster.client.submit(workflow("a"), **options(number)).id
            hand.commit(hand.claim("a"), b"-" + msgspec.msgpack.encode("x" * 2048))
        redis.delete(*redis.keys(f"{keys.CELERY}code*"))  # the messages that no worker took
        live = used_memory(redis)
        while archive_all(ledger):
            pass
        sizes.append(used_memory(redis))
    return round((live - sizes[0]) / count), round((sizes[1] - sizes[0]) / count)


class Crash(BaseException):
    pass


@contextmanager
def crashing_at(point, *methods):
    """From call number `point` of these methods on, none runs: the process has died, and cleans nothing up."""
    calls = itertools.count(1)

    def dying(method):
        def call(*arguments, **keywords):
            if next(calls) >= point:
                raise Crash
            return method(*arguments, **keywords)

        return call

    with pytest.MonkeyPatch.context() as patch, suppress(Crash):
        for owner, name in methods:
            patch.setattr(owner, name, dying(getattr(owner, name)))
        yield
