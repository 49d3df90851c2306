"""Server-sent events, however they are cut."""

import itertools
import json

from hypothesis import given
from hypothesis import strategies as st

from stretto_drivers.clients.events import Events, Halves


def pieces(data, cuts):
    return [data[start:end] for start, end in itertools.pairwise([0, *sorted(cuts), len(data)])]


@given(st.sampled_from([b"\n", b"\r\n"]), st.lists(st.integers(0, 200), max_size=8))
def test_events_are_the_same_however_they_are_cut(newline, cuts):
    text = b": ping\n\nevent: e\ndata: 1\n\ndata:[2,\ndata: 3]\n\ndata:\n\ndata: [DONE]\n\ndata: unfinished"
    events = Events((found := []).append)
    for piece in pieces(text.replace(b"\n", newline), cuts):
        events(piece)
    assert [b"".join(event.split()) for event in found] == [b"1", b"[2,3]"]


@given(st.text('😀\\ud83"é', max_size=12), st.lists(st.integers(0, 24), max_size=4))
def test_text_that_a_server_cut_inside_a_character_is_joined(text, cuts):
    halves, units = Halves(), pieces(text.encode("utf-16-le"), [2 * cut for cut in cuts])
    events = [json.dumps(unit.decode("utf-16-le", "surrogatepass")).encode() for unit in units]
    assert "".join(json.loads(halves.mended(event)) for event in events) == text


def test_a_half_with_no_other_is_replaced():
    assert json.loads(Halves().mended(rb'"a\ud83db\ude00"')) == "a\ufffdb\ufffd"
