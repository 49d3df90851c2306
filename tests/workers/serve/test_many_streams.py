"""A thousand event streams on one process, which is killed under them."""

import asyncio
import resource

import pytest

from tests.support.people import question_of
from tests.support.served import Server, events_in

pytestmark = pytest.mark.scale

STREAMS, RUNS = 1000, 50


@pytest.fixture(autouse=True)
def many_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * STREAMS + 500), hard))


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


def test_a_stream_among_900_ends_within_seconds_of_its_keys_revocation(cluster, client):
    kept, revoked = (client.tenants.create_key("busy") for _ in range(2))
    runs = [client.submit("paid", tenant="busy") for _ in range(900)]

    async def follow(server):
        opened = [await read(server, kept, run.id, [], "run_succeeded") for run in runs]
        opened.append(await read(server, revoked, runs[0].id, [], "run_succeeded"))
        client.tenants.revoke_key(revoked)
        with pytest.raises(asyncio.IncompleteReadError):
            await asyncio.wait_for(opened[-1][1], 20)
        assert not any(collecting.done() for _, collecting in opened[:-1])
        for writer, collecting in opened:
            collecting.cancel()
            writer.close()

    with Server(cluster) as server:
        asyncio.run(follow(server))
