"""Listing runs from the indexes."""

import datetime
import itertools
import random

import pytest

from stretto import Client, RunNotFound, StrettoError, Workflow
from stretto.client.options import RunOptions, options_meta
from stretto.ledger.catalog import listing
from stretto.ledger.catalog.listing import RunFilter
from tests.support.moves import workflow
from tests.support.waits import HOUR, question, signal, timer


@pytest.fixture
def client(bare, ledger):
    with Client(bare.services.config) as client:
        yield client


def ids(runs):
    return [run.id for run in runs]


def test_every_filter_gives_what_a_scan_would(client, start, monkeypatch):
    monkeypatch.setattr(listing, "_MOST", 4)
    chance, made = random.Random(1), {}
    for _ in range(60):
        about = {"name": chance.choice("ab"), "tenant": chance.choice([None, "acme", "zeta"])}
        tags = {name: chance.choice(["1", "é=/"]) for name in chance.sample(["x", "y"], chance.randrange(3))}
        meta = options_meta(RunOptions(tags=tags, tenant=about["tenant"]))
        run = start(Workflow(about["name"], workflow("a").tasks), meta=meta)
        rng = chance.randrange(6)
        if rng == 0:
            run.finish("a")
        elif rng in (1, 2):
            run.fail(run.claim("a"))
        elif rng == 3:
            run.moves.cancel(run.id)
        elif rng == 4:
            run.ask(run.claim("a"))
        if rng == 2:
            run.moves.resume(run.id, {})
        made[run.id] = about | {"status": run.status(), "tags": tags, "at": client.get(run.id).created}
    newest = sorted(made, key=lambda run_id: (made[run_id]["at"], run_id), reverse=True)
    statuses = [None, "running", "waiting", "failed", "succeeded", "cancelled"]
    for name, status, tenant, tags in itertools.product(
        [None, "a"], statuses, [None, "acme"], [{}, {"x": "1"}, {"x": "é=/", "y": "1"}]
    ):
        given = {"name": name, "status": status, "tenant": tenant}
        expected = [
            run_id
            for run_id in newest
            if all(value in (None, made[run_id][field]) for field, value in given.items())
            and tags.items() <= made[run_id]["tags"].items()
        ]
        assert ids(client.runs(**given, tags=tags)) == expected
        assert ids(client.runs(3, **given, tags=tags)) == expected[:3]
        if expected:
            assert ids(client.runs(3, **given, tags=tags, before=expected[0])) == expected[1:4]
    middle = made[newest[30]]["at"]
    assert ids(client.runs(since=middle)) == [run_id for run_id in newest if made[run_id]["at"] >= middle]
    earlier = client.runs(before=datetime.datetime.fromtimestamp(middle, datetime.UTC))
    assert ids(earlier) == [run_id for run_id in newest if made[run_id]["at"] < middle]


def test_a_run_keeps_its_options_and_each_tenant_has_its_own_keys(client):
    structure = workflow("a")
    plain = client.submit(structure, {"n": 1}, key="order-42")
    acme = client.submit(structure, {"n": 2}, key="order-42", tags={"user": 7}, tenant="acme", priority=-2)
    assert (plain.tags, plain.tenant, plain.priority, plain.inputs) == ({}, None, 0, {"n": 1})
    assert (acme.tags, acme.tenant, acme.priority, acme.inputs) == ({"user": "7"}, "acme", -2, {"n": 2})
    assert client.get(key="order-42").id == plain.id
    assert client.get(key="order-42", tenant="acme").id == acme.id
    assert ids(client.runs(tags={"user": 7})) == [acme.id]
    for wrong in ({"key": "order-42", "tenant": "zeta"}, {"key": "x"}, {"run_id": acme.id, "tenant": "zeta"}):
        with pytest.raises(RunNotFound):
            client.get(**wrong)
    with pytest.raises(StrettoError, match='the key "order-42" belongs to'):
        client.submit(structure, {"n": 3}, key="order-42", tenant="acme")


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"tags": ["a"]}, "`tags` is a dict"),
        ({"tags": {str(n): "" for n in range(17)}}, "at most 16"),
        ({"tags": {"a=b": "c"}}, "name of a tag"),
        ({"tags": {"a": "x" * 257}}, "at most 256"),
        ({"tags": {"a": None}}, 'the tag "a"'),
        ({"tenant": ""}, "`tenant`"),
        ({"priority": "high"}, "`priority`"),
    ],
)
def test_a_bad_option_is_refused(client, options, says):
    with pytest.raises(StrettoError, match=says):
        client.submit(workflow("a"), **options)
    assert not client.runs()


@pytest.mark.parametrize("given", [{"status": "done"}, {"since": "today"}, {"name": 3}, {"before": []}])
def test_a_bad_filter_is_refused(client, given):
    with pytest.raises(StrettoError, match=f"`{next(iter(given))}` is"):
        client.runs(**given)


def test_a_page_of_any_status_costs_the_same_however_many_runs_wait(client, start, ledger, bare):
    def park(count):
        for number in range(count):
            run = start(workflow("a"))
            waits = [question("q"), question("q"), signal("paid"), timer(ledger.now() + HOUR)]
            waits[1].question.to = "visitor"
            run.wait(run.claim("a"), waits[number % 4])
            yield run.id

    def costs():
        for wanted in (*(RunFilter(status=status) for status in listing.STATUSES), inbox):
            before = bare.redis.info()["total_commands_processed"]
            list(itertools.islice(ledger.runs.summaries(wanted, 5), 5))
            yield bare.redis.info()["total_commands_processed"] - before

    inbox, first = RunFilter(asking=True, oldest_first=True), list(park(24))
    list(costs())  # loads the script
    few = list(costs())
    asking = (first + list(park(376)))[::4]
    assert list(costs()) == few
    listed = list(ledger.runs.summaries(inbox, 7))
    assert sorted(ids(listed)) == sorted(asking) and listed == sorted(listed, key=lambda run: run.created)
    assert (ledger.runs.count_asking(), ledger.runs.counts()["waiting"]) == (100, 300)
