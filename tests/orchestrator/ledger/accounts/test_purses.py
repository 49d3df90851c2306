"""The budget that a run shares with the runs that it starts."""

import pytest

from stretto.graph.compile import graph_of
from stretto.ledger.accounts.accounts import Bill, CallId, Quote, Settlement
from stretto.ledger.protocol import Starter
from stretto.ledger.schema import keys
from stretto_drivers.errors import Aborted
from tests.support.archive import archive_all
from tests.support.moves import workflow

ONE = workflow("a")


@pytest.fixture
def child_of(start, ledger):
    def child(attempt, name):
        run = start(ONE)
        ledger.moves.cancel(run.id)
        run.id, _ = ledger.moves.start(
            name, graph_of(ONE), {}, {}, None, name, starter=Starter(attempt, 10**9, False)
        )
        run.call = CallId(run.claim("a"), "model", f"call-{name}")
        return run

    return child


def test_children_and_theirs_share_a_budget_that_outlives_its_run(start, ledger, bare, child_of):
    accounts, parent = ledger.accounts, start(ONE, meta={"budget_tokens": "100"})
    own = CallId(parent.claim("a"), "model", "own")
    assert accounts.admit(own, Quote(30, 30, 0)).outcome == "go"
    child = child_of(own.attempt, "child")
    grandchild = child_of(child.call.attempt, "grandchild")
    assert accounts.admit(grandchild.call, Quote(30, 30, 0)).outcome == "soon"
    accounts.settle(own, True, Settlement(Bill(10, 10, 0)))
    parent.commit(own.attempt)
    archive_all(ledger)
    assert accounts.admit(grandchild.call, Quote(30, 30, 0)).outcome == "go"
    accounts.settle(grandchild.call, True, Settlement(Bill(30, 30, 0)))
    assert accounts.admit(child.call, Quote(30, 30, 0)).outcome == "refused"
    ledger.moves.resume(parent.id, {"budget_tokens": "200"})
    assert accounts.admit(child.call, Quote(30, 30, 0)).outcome == "go"
    accounts.settle(child.call, True, Settlement(Bill(1, 1, 0)))
    assert (accounts.purse(parent.id)["spent_tokens"], accounts.purse(parent.id)["open_tokens"]) == (
        "82",
        "0",
    )
    for run in (child, grandchild):
        assert bare.redis.ttl(keys.PURSE + parent.id) == -1
        run.commit(run.call.attempt)
    assert bare.redis.ttl(keys.PURSE + parent.id) > 0


def test_a_stale_attempt_starts_nothing(start, child_of):
    parent = start(ONE)
    attempt = parent.claim("a")
    parent.moves.cancel(parent.id)
    with pytest.raises(Aborted):
        child_of(attempt, "child")
