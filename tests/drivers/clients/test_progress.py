import itertools
import json

import pytest

from stretto_drivers.errors import ProviderUnavailable
from tests.support.drivers import Rig, serving
from tests.support.provider import Raw

EVENTS = {"Content-Type": "text/event-stream"}
KEEP_ALIVES = {
    "comments": ("openai", EVENTS, ": ping {n}\n\n"),
    "empty deltas": ("openai", EVENTS, 'data: {"choices": [{"index": 0, "delta": {}}]}\n\n'),
    "blank lines": ("openai", {"Content-Type": "application/json"}, "\n"),
    "numbered events": ("responses", EVENTS, 'data: {"type": "keepalive", "sequence_number": {n}}\n\n'),
    "pings": ("anthropic", EVENTS, 'event: ping\ndata: {"type": "ping"}\n\n'),
}


@pytest.fixture(scope="module")
def provider():
    yield from serving()


def paced(request, pieces):
    for piece in pieces:
        if request.hung_up(0.05):
            return
        yield piece.encode()


@pytest.mark.parametrize(("dialect", "headers", "text"), KEEP_ALIVES.values(), ids=KEEP_ALIVES)
def test_a_call_that_gets_only_keep_alives_times_out(provider, dialect, headers, text):
    rig = Rig(provider, dialect, request_timeout=0.3)
    for_ever = (text.replace("{n}", str(n)) for n in itertools.count())
    rig.script(lambda request: Raw(200, paced(request, for_ever), headers))
    with pytest.raises(ProviderUnavailable, match="request_timeout"):
        rig.ask(on_text=len)


def test_a_reply_that_goes_on_may_outlast_the_timeout(provider):
    rig, letters = Rig(provider, "openai", request_timeout=2), "aab" * 16
    choices = [
        *({"delta": {"content": letter}} for letter in letters),
        {"delta": {}, "finish_reason": "stop"},
    ]
    events = [f"data: {json.dumps({'choices': [{'index': 0, **choice}]})}\n\n" for choice in choices]
    rig.script(lambda request: Raw(200, paced(request, events), EVENTS))
    assert rig.ask(on_text=len).message.text == letters
