"""What a run says that it waits for, with no worker."""

import msgspec

from stretto import Client
from stretto.client.blockers import find_blockers
from tests.support.moves import workflow


def kinds(client, run):
    return {blocker.kind for blocker in client.get(run.id).blockers()} - {"no_worker"}


def test_a_run_names_its_tenants_max_runs_until_it_has_a_place(bare, start):
    bare.client.tenants.set("acme", max_runs=1)
    first, second = (start(workflow("a"), meta={"tenant": "acme"}) for _ in range(2))
    assert [kinds(bare.client, run) for run in (first, second)] == [set(), {"max_runs"}]
    assert {blocker.kind for blocker in find_blockers(bare.services)} <= {"no_worker"}
    first.finish("a")
    assert kinds(bare.client, second) == set()


def test_a_run_says_when_too_few_replicas_answer(bare, start):
    run = start(workflow("a"))
    with Client(msgspec.structs.replace(bare.config, replicas=1)) as careful:
        assert (kinds(careful, run), kinds(bare.client, run)) == ({"too_few_replicas"}, set())
