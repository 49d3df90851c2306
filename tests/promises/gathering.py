"""What the runs of `format-2/gather.jsonl` execute. Their journals depend on it, so it never changes."""

import asyncio
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import stretto


def look_up(name: str) -> str:
    time.sleep(0.5 if name == "ann" else 0)
    return name


def new_id(name: str) -> str:
    return uuid.uuid4().hex


@stretto.workflow
async def parcels(context: stretto.AsyncContext) -> list[str]:
    async def one(name: str) -> str:
        await context.step(look_up)(name)
        parcel = await context.step(new_id)(name)
        note = await context.prompt(f"{name} {parcel}")
        return f"{note} {parcel} {await context.wait(f'paid-{name}')}"

    return list(await asyncio.gather(one("ann"), one("bob"), context.ask("Wrap them?")))


@stretto.workflow
def sizes(context: stretto.Context) -> list[str]:
    def one(name: str) -> str:
        return context.ask(f"{context.step(look_up)(name)}?")

    with ThreadPoolExecutor(2) as threads:
        return list(threads.map(one, ["ann", "bob"]))


@stretto.workflow
async def nested(context: stretto.AsyncContext) -> list[object]:
    return list(await asyncio.gather(context.run(sizes), context.wait("go"), context.sleep(0.01)))
