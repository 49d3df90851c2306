"""Whether a function has finished reacting to an outcome, so that it can be given the next.

That is what makes a race come out the same in a replay, where all outcomes are there at once. Neither asyncio
nor threading tells whether anything can still run, so this looks at the loop's queue and at the threads' frames.
"""

import gc
import sys
import threading
import time
from collections.abc import Collection
from types import FrameType
from typing import Any, Literal

from stretto.durable.branches import Tree

PATIENCE = (
    2  # seconds for which a thread that runs, or is blocked on what cannot be seen, holds up an outcome
)
LOOP_WAIT = 0.05  # seconds that one look waits for an event loop
MOST_TURNS = 200  # of a loop that other functions keep busy

_NETWORK = ("selectors.py", "socket.py", "ssl.py", "_backends/sync.py")
_probes: dict[Any, int] = {}  # by loop
_looking = threading.Lock()

Motion = Literal["busy", "slow", "quiet"]


class Watcher:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._stuck: dict[
            threading.Thread, tuple[Any, int, float]
        ] = {}  # where each was seen, and since when
        self.since = time.monotonic()  # the last outcome

    def moved(self, thread: threading.Thread | None) -> None:
        """An outcome has been given, to `thread` if not to a task."""
        self.since = time.monotonic()
        if thread:
            self._stuck.pop(thread, None)

    def look(self, in_calls: Collection[threading.Thread], nesting: Collection[str]) -> Motion:
        """Threads `in_calls` are known to wait. Those inside a step count only if it is `nesting` calls."""
        tree = self._tree
        loops = [(loop, thread) for loop, thread in list(tree.loops.items()) if loop.is_running()]
        loops = [(loop, thread) for loop, thread in loops if thread not in in_calls]
        if (motion := self._loops(loops)) == "busy":
            return motion
        threads, looping = [], {thread for _, thread in loops}
        for thread, branch in list(tree.threads.items()):
            if thread.ident and not thread.is_alive():
                tree.threads.pop(thread, None)
            elif thread not in in_calls and thread not in looping and branch.step in ("", *nesting):
                threads.append(thread)
        if not threads:
            return motion
        frames = _frames()
        found = {motion, *(self._thread(thread, frames.get(thread.ident or 0)) for thread in threads)}
        if "busy" not in found:
            found.add(self._loops(loops))  # a thread may have handed it work
        return "busy" if "busy" in found else "slow" if "slow" in found else "quiet"

    def _loops(self, loops: list[tuple[Any, threading.Thread]]) -> Motion:
        motion: Motion = "quiet"
        for loop, thread in loops:
            if _comes_to_rest(loop) or not loop.is_running():
                continue
            task = sys.modules["asyncio"].current_task(loop)
            if not any(branch.task is task for branch in list(self._tree.live) if task):
                return "busy"  # another function holds the loop
            if (motion := self._thread(thread, _frames().get(thread.ident or 0))) == "busy":
                break
        return motion

    def _thread(self, thread: threading.Thread, frame: FrameType | None) -> Motion:
        if frame and _is_waiting(frame):
            self._stuck.pop(thread, None)
            return "quiet"
        now, where = time.monotonic(), (frame, frame.f_lasti if frame else 0)
        if self._stuck.get(thread, (0, 0, 0))[:2] != where:
            self._stuck[thread] = *where, now
        overdue = now - min(self.since, self._stuck[thread][2]) > PATIENCE
        return "slow" if overdue else "busy"


def _frames() -> dict[int, FrameType]:
    with _looking:
        collecting = gc.isenabled()
        gc.disable()  # early releases of Python 3.11 can deadlock if it runs in here
        try:
            return sys._current_frames()
        finally:
            if collecting:
                gc.enable()


def _is_waiting(frame: FrameType) -> bool:
    """Whether the thread waits for something that has not happened. One that has been woken does not."""
    module, name = frame.f_globals.get("__name__"), frame.f_code.co_name
    if module == "threading" and name == "wait":
        names = frame.f_locals
        return "saved_state" in names and names["waiter"] in names["self"]._waiters
    if module == "threading" and name in ("_wait_for_tstate_lock", "join"):
        return frame.f_locals["self"] in threading.enumerate()
    if module == "concurrent.futures.thread" and name == "_worker":
        return frame.f_locals.get("work_item") is None and frame.f_locals["work_queue"].empty()
    return frame.f_code.co_filename.endswith(_NETWORK)


def _comes_to_rest(loop: Any) -> bool:
    rested = threading.Event()

    def probe(turn: int) -> None:
        others = _probes.pop(loop, 0) - (turn > 0)
        ready = getattr(loop, "_ready", None)
        if turn < MOST_TURNS and (ready is None or len(ready) > others):
            loop.call_soon(probe, turn + 1)
            others += 1
        else:
            rested.set()
        if others:
            _probes[loop] = others

    try:
        loop.call_soon_threadsafe(probe, 0)
    except RuntimeError:  # it has closed
        return True
    return rested.wait(LOOP_WAIT)
