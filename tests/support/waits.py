"""Conditions, and a function in a worker's memory, for tests that drive the ledger by hand."""

from stretto.graph.compile import graph_of
from stretto.ledger.schema import fields, keys
from stretto.ledger.schema.rows import Condition, QuestionRow, ScopeSpec
from tests.support.moves import workflow

ONE = workflow("a")
HOUR = 3_600_000


def timer(ends, key="sleep"):
    return Condition("time", key, ends=ends)


def signal(name, path="a", key=None, ends=None):
    return Condition("signal", key or name, name, fields.journal(path, key or name), ends)


def question(name, path="a", **options):
    return Condition("answer", name, question=QuestionRow(name, path, "Well?"), **options)


class Function:
    """The attempt of a step whose function is in a live worker's memory."""

    def __init__(self, run, redis, path="a"):
        self.run, self.attempt, self.seen, self.keys = run, run.claim(path), 0, []
        redis.zadd(keys.WORKERS, {"worker": run.ledger.now() + HOUR})
        self.change(host="host", lease=60_000, cleans=True)

    def change(self, mode="go", **request):
        reply = self.run.ledger.waits.change(self.attempt, mode, self.seen, request)
        self.seen = reply.seen
        self.keys += [notice.key for notice in reply.notices]
        return reply

    def call(self, name):
        self.run.ledger.runs.remember(graph := graph_of(ONE))
        scope = f"{self.attempt.path}/{name}/"
        return self.change(call={"key": name, "scope": scope, "spec": ScopeSpec.of(graph, "closed")})

    def withdraw(self, *names, returned=(), dropped=()):
        return self.change(withdrawn=names, returned=returned, dropped=dropped)
