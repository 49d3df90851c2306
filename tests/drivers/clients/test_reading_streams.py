"""How a streamed reply is read: joined chunks, events, and pauses."""

import contextlib
import itertools
import socket
import threading

import h11
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stretto_drivers.chat.thinking import AnswerOnly
from stretto_drivers.clients import pace
from stretto_drivers.clients.chunks import ChunkJoiner
from stretto_drivers.clients.events import data_of_events
from tests.support.cluster import until

HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
END = b"0\r\n\r\n"
CUTS = st.lists(st.integers(0, 200), max_size=8)


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def pieces(data, cuts):
    edges = [0, *sorted(cuts), len(data)]
    return [piece for start, end in itertools.pairwise(edges) if (piece := data[start:end])]


def joined(reads):
    joiner = ChunkJoiner()
    return b"".join(map(joiner.feed, [*reads, b""]))


def parsed(response):
    """The body as h11 reads it, and whether it is whole."""
    connection, body = h11.Connection(h11.CLIENT), b""
    connection.send(h11.Request(method="GET", target="/", headers=[("Host", "h")]))
    connection.receive_data(response)
    connection.receive_data(b"")
    with contextlib.suppress(h11.RemoteProtocolError):
        while not isinstance(event := connection.next_event(), h11.EndOfMessage):
            body += getattr(event, "data", b"")
        return body, True
    return body, False


ODD = [b"3;name=value\r\nabc\r\n", b"3\r\nabcd\r\n", b"no\r\n", b"00003\r\nabc\r\n", b"5\r\nab", END]


@given(
    st.sampled_from([HEAD, b"HTTP/1.1 200 OK\r\n\r\n", b"HTTP/1.1 103 Early Hints\r\n\r\n" + HEAD]),
    st.lists(st.binary(min_size=1).map(chunk) | st.just(chunk(END)) | st.sampled_from(ODD), max_size=8),
    st.sampled_from([END, b"0\r\nTrailer: t\r\n\r\n", b""]),
    CUTS,
)
def test_joining_never_changes_what_a_response_says(head, chunks, end, cuts):
    response = head + b"".join(chunks) + end
    assert parsed(joined(pieces(response, cuts))) == parsed(response)


def test_chunks_that_arrive_together_become_one():
    assert joined([HEAD + chunk(b"ab") * 1000 + END]) == HEAD + chunk(b"ab" * 1000) + END


@given(st.sampled_from([b"\n", b"\r\n"]), CUTS)
def test_events_are_the_same_however_they_are_cut(newline, cuts):
    text = b": ping\n\nevent: e\ndata: 1\n\ndata:[2,\ndata: 3]\n\ndata:\n\ndata: [DONE]\n\ndata: unfinished"
    events = data_of_events(pieces(text.replace(b"\n", newline), cuts))
    assert [b"".join(event.split()) for event in events] == [b"1", b"[2,3]"]


class Sink:
    patience = 0.5


@contextlib.contextmanager
def among(replies, on_text):
    """The pace of one of so many replies."""
    with contextlib.ExitStack() as stack:
        yield next(iter([stack.enter_context(pace.pacing(on_text)) for _ in range(replies)]))


@pytest.mark.parametrize(
    ("replies", "seconds", "on_text", "pause"),
    [
        pytest.param(1, 60, None, 0.02, id="an idle worker hardly waits"),
        pytest.param(200, 0.1, print, 0.025, id="nor does a short reply"),
        pytest.param(200, 60, None, 2, id="nobody reads"),
        pytest.param(200, 60, print, 0.125, id="someone reads"),
        pytest.param(200, 60, AnswerOnly(Sink()), 0.5, id="the reader says"),
    ],
)
def test_the_pause_between_reads(monkeypatch, replies, seconds, on_text, pause):
    with among(replies, on_text) as reply, monkeypatch.context() as patch:
        patch.setattr(pace, "monotonic", iter([1, 1 + seconds]).__next__)
        assert [reply.pause(), reply.pause()] == [0, pytest.approx(pause)]


@pytest.fixture
def endless(monkeypatch):
    """A reply whose pause ends only if something ends it; its listener; and the two ends of its connection."""
    monkeypatch.setattr(pace, "_READS_A_SECOND", 0.001)
    sink, (near, far) = Sink(), socket.socketpair()
    sink.patience = 1000
    with near, far, among(1, sink) as reply:
        reply.pause()
        yield reply, sink, near, far
        reply.wake()


def paused(reply, near):
    reader = threading.Thread(target=reply.wait, args=(near,), daemon=True)
    reader.start()
    until(lambda: reply._socket or not reader.is_alive())
    return reader


def test_a_reply_that_falls_silent_is_read_at_once(endless):
    reply, _, near, far = endless
    far.send(b"the end")
    reader = paused(reply, near)
    until(lambda: not reader.is_alive())


def test_each_false_alarm_doubles_the_silence_that_ends_a_pause(endless):
    _, sink, near, far = endless
    reply = pace.Pace(sink)  # which only this test looks at
    reply.pause()
    looks = []
    for _ in range(3):
        reader = paused(reply, near)
        for _ in range(10):
            far.send(b"more")
            reply.look()
        looks.append(0)
        while reply._socket:
            reply.look()
            looks[-1] += 1
        reader.join()
    assert looks == [1, 2, 4]


def test_a_listener_ends_a_long_pause(endless):
    reply, sink, near, _ = endless
    reply._suspect_after = 10**6
    reader = paused(reply, near)
    assert reader.is_alive()
    sink.patience = pace.LIVE
    until(lambda: not reader.is_alive())
