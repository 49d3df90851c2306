"""A thousand event streams on one process, which is killed under them."""

import asyncio
import resource

import pytest

from tests.support.people import question_of
from tests.support.served import Server, events_in

pytestmark = pytest.mark.scale

STREAMS, RUNS = 1000, 50


async def read(server, key, run_id, seen, last):
    """Add the run's events to `seen` until one is of the type `last`, and leave the stream open."""
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    resumed = f"Last-Event-ID: {seen[-1][0]}\r\n" if seen else ""
    writer.write(
        f"GET /runs/{run_id}/events HTTP/1.0\r\nAuthorization: Bearer {key}\r\n{resumed}\r\n".encode()
    )
    assert b" 200 " in await reader.readuntil(b"\r\n\r\n")

    async def collect():
        while not seen or seen[-1][1] != last:
            seen.extend(events_in((await reader.readuntil(b"\n\n")).decode()))

    return writer, asyncio.create_task(collect())


def test_a_thousand_streams_lose_no_event_when_they_reconnect(cluster, client):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * STREAMS + 500), hard))
    key = client.tenants.create_key("acme")
    runs = [client.submit("ask_name", tenant="acme") for _ in range(RUNS)]
    readers = [(runs[number % RUNS], []) for number in range(STREAMS)]

    def answer(some):
        for run in some:
            run.answer(question_of(run).id, "Ada")

    async def follow(server, last, meanwhile):
        opened = await asyncio.gather(*(read(server, key, run.id, seen, last) for run, seen in readers))
        await asyncio.to_thread(meanwhile)
        await asyncio.gather(*(collecting for _, collecting in opened))
        if last == "question":
            server.kill()
        for writer, _ in opened:
            writer.close()

    with Server(cluster) as server:
        asyncio.run(follow(server, "question", lambda: None))
        answer(runs[:10])  # while no server is up
        server.start()
        asyncio.run(follow(server, "run_succeeded", lambda: answer(runs[10:])))
    expected = {run.id: [event.id for event in run.events()] for run in runs}
    assert all([event_id for event_id, _, _ in seen] == expected[run.id] for run, seen in readers)
