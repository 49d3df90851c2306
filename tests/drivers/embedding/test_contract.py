import math
import threading

import pytest

from stretto_drivers.abort import Abort
from stretto_drivers.errors import Aborted, ConfigError, ProviderError, ProviderUnavailable, RateLimited
from stretto_drivers.model import ModelConfig
from stretto_drivers.registry import open_driver
from tests.support.drivers import Rig, serving
from tests.support.provider import Raw

REMOTE = ["openai", "azure", "titan", "cohere"]

provider = pytest.fixture(scope="module")(serving)


@pytest.fixture(scope="module", params=[*REMOTE, "local"])
def driver(request, provider, tmp_path_factory):
    if request.param == "local":
        return open_driver("embedding", ModelConfig(provider="local"), tmp_path_factory.mktemp("home"))
    return Rig(provider, request.param, "embedding").driver


@pytest.fixture(scope="module", params=REMOTE)
def rig(request, provider):
    return Rig(provider, request.param, "embedding")


def vectors(driver, texts):
    batches = [texts[at : at + driver.max_batch] for at in range(0, len(texts), driver.max_batch)]
    return [vector for batch in batches for vector in driver.embed(batch, Abort()).vectors]


def test_vectors_come_in_order_and_like_texts_are_near(driver):
    cat, tax, mat = vectors(driver, ["the cat sat on the mat", "quarterly tax returns", "a cat on a mat"])
    assert math.dist(cat, mat) < math.dist(cat, tax)


def test_an_empty_text_has_a_vector_and_no_texts_have_none(driver):
    empty, word = vectors(driver, ["", "word"])
    assert len(empty) == len(word)
    assert driver.embed([], Abort()).vectors == []


def test_a_text_of_the_stated_length_is_read_to_its_end(driver):
    filler = ("One more line of words. " * 1000)[: driver.chunk_chars - 10]
    first, second = vectors(driver, [f"{filler} zebra", f"{filler} piano"])
    assert first != second
    assert driver.embed([filler], Abort()).used.input_tokens > 100


def test_nothing_is_done_after_an_abort(driver):
    abort = Abort()
    abort.fire("cancelled")
    with pytest.raises(Aborted):
        driver.embed(["a"], abort)


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (Raw(429, {"message": "slow down"}), RateLimited),
        (Raw(413, "too large"), ProviderError),
        (Raw(502, "<html>"), ProviderUnavailable),
        (Raw(200, "<html>"), ProviderUnavailable),
        (Raw(200, {"data": [], "embedding": [], "embeddings": []}), ProviderUnavailable),
    ],
)
def test_a_failure_is_final_or_passing_and_never_retried(rig, answer, error):
    rig.script(answer)
    before = len(rig.requests)
    with pytest.raises(error):
        rig.driver.embed(["a"], Abort())
    assert len(rig.requests) == before + 1


def test_an_abort_closes_a_call_in_flight(rig):
    abort, closed = Abort(), threading.Event()
    rig.script(lambda request: (abort.fire("cancelled"), request.hung_up(30) and closed.set())[0])
    with pytest.raises(Aborted):
        rig.driver.embed(["a"], abort)
    assert closed.wait(30)


def test_vectors_sent_out_of_order_are_put_right(provider):
    rig = Rig(provider, "openai", "embedding")
    rig.script(Raw(200, {"data": [{"index": 1, "embedding": [1]}, {"index": 0, "embedding": [0]}]}))
    assert rig.driver.embed(["a", "b"], Abort()).vectors == [[0], [1]]


def test_coheres_vectors_by_type_are_read(provider):
    rig = Rig(provider, "cohere", "embedding")
    rig.script(Raw(200, {"embeddings": {"float": [[0.5]]}}))
    assert rig.driver.embed(["a"], Abort()).vectors == [[0.5]]


def test_a_bedrock_model_of_unknown_family_is_refused(provider):
    with pytest.raises(ConfigError, match="family"):
        Rig(provider, "titan", "embedding", model="arn:aws:bedrock:x")


def test_moderation_gives_the_verdict_and_never_passes_text_without_one(provider):
    rig = Rig(provider, "openai", "moderation")
    rig.script(lambda request: "rude" in request.json["input"])
    assert [rig.driver.moderate(text, Abort()).flagged for text in ("kind", "rude")] == [False, True]
    rig.script(Raw(200, {"results": []}))
    with pytest.raises(ProviderUnavailable):
        rig.driver.moderate("rude", Abort())
