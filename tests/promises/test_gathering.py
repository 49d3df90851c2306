"""Functions that version 0.2.0 left waiting in the middle of a gather go on, and repeat nothing."""

from pathlib import Path

import pytest

from tests.promises import gathering
from tests.promises.stored import restore_redis
from tests.support.cluster import Cluster, aliases, until

pytestmark = pytest.mark.slow


def answer(run, prompt, text):
    [question] = until(lambda: [each for each in run.questions() if each.prompt == prompt])
    run.answer(question.id, text)


@pytest.mark.parametrize("max_waiting", [100, 0], ids=["in memory", "put out"])
def test_they_go_on(provider, tmp_path, max_waiting):
    with Cluster(tmp_path, [gathering], models=aliases(provider), max_waiting=max_waiting) as cluster:
        restore_redis(Path(__file__).with_name("format-2") / "gather.jsonl", cluster)
        client = cluster.pools("prompt").client
        parcels, sizes, nested = (client.get(key=key) for key in ("parcels", "sizes", "nested"))
        parcels.signal("paid-ann", 1)  # Bob's had come already
        answer(parcels, "Wrap them?", "yes")
        ann, bob, wrapped = (each.split() for each in parcels.result(60))
        assert (ann, bob, wrapped) == (["ann", ann[1], ann[1], "1"], ["bob", bob[1], bob[1], "2"], ["yes"])
        answer(sizes, "ann?", "S")  # and so had his answer
        assert sizes.result(60) == ["S", "L"]
        nested.signal("go", 3)
        answer(nested, "bob?", "M")
        answer(nested, "ann?", "XL")
        assert nested.result(60) == [["XL", "M"], 3, None]
        assert not provider.requests
