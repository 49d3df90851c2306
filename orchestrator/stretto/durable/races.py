"""`context.first`: branches of which the first to end wins, and the others are cancelled."""

import asyncio
import inspect
import threading
import time
from collections.abc import Callable, Mapping
from concurrent import futures
from typing import Any

from stretto.durable.branches import Branch
from stretto.durable.protocol import Suspended
from stretto.durable.session import Session
from stretto.durable.work import in_thread
from stretto.errors import Cancelled, DefinitionError

HEAD_START = 1  # seconds that a branch gets to reach its first call, before the next is started


def _check(choices: Mapping[str, Any], fits: Callable[[Any], bool]) -> None:
    if not choices:
        raise DefinitionError("`context.first` needs at least one branch, given by name.")
    for name, choice in choices.items():
        if not fits(choice):
            raise DefinitionError(
                f'the branch "{name}" of `context.first` is a {type(choice).__name__}, and not a function. '
                f"Write {name}=lambda: ..., or the call is made before the race begins."
            )


def first(session: Session, owner: str, choices: Mapping[str, Callable[[], Any]]) -> tuple[str, Any]:
    _check(choices, callable)
    parent, tree = session.branch(owner), session.tree
    racers: dict[str, Branch] = {}
    ended: dict[str, futures.Future[Any]] = {}
    winners: list[str] = []
    deciding = threading.Lock()

    def race(name: str) -> Any:
        decisive = True
        try:
            return choices[name]()
        except (Cancelled, Suspended):  # the others meet that by themselves
            decisive = False
            raise
        finally:
            with deciding:
                winners.append(name)
                for other in racers if decisive and len(winners) == 1 else ():
                    if other != name:
                        session.cancel(racers[other])

    with session.holding():  # no outcome, until all are in the race
        for name in choices:
            with deciding:
                if winners:
                    break
                branch = racers[name] = parent.spawn(f"first {name}")
            branch.racing = True
            ended[name] = in_thread(lambda branch=branch, name=name: branch.run(race, name))  # type: ignore[misc]
            deadline = time.monotonic() + HEAD_START
            while not (ended[name].done() or session.is_calling(branch)) and time.monotonic() < deadline:
                time.sleep(0.0002)
    tree.count_call(parent, 1)
    try:
        futures.wait(ended.values())
    finally:
        tree.count_call(parent, -1)
    return winners[0], ended[winners[0]].result()


async def first_async(choices: Mapping[str, Any]) -> tuple[str, Any]:
    _check(choices, lambda choice: callable(choice) or inspect.isawaitable(choice))
    winners: list[str] = []

    async def race(name: str) -> Any:
        decisive = True
        try:
            found = choices[name]() if callable(choices[name]) else choices[name]
            return await found if inspect.isawaitable(found) else found
        except (Cancelled, Suspended):
            decisive = False
            raise
        finally:
            winners.append(name)
            for other in tasks if decisive and len(winners) == 1 else ():
                if other != name:
                    tasks[other].cancel()

    tasks = {name: asyncio.ensure_future(race(name)) for name in choices}
    await asyncio.gather(*tasks.values(), return_exceptions=True)
    for choice in choices.values():
        if inspect.iscoroutine(choice):  # it may have lost before it began
            choice.close()
    return winners[0], tasks[winners[0]].result()
