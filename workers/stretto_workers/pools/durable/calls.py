"""The calls of one execution of a function: each is replayed, run, or waited for.

A call that has to wait blocks only its own thread or task. Once nothing else is moving, the execution
stops: every call unwinds, and the step lets go of its worker with one pause for all that they wait for.
"""

import dataclasses
import threading
import time
from collections.abc import Callable, Collection
from typing import Any

from stretto import limits
from stretto.definitions.code import CodeTask
from stretto.durable import failures
from stretto.durable.protocol import Call, Reply
from stretto.errors import DefinitionError, FatalError, PrivacyError, StepFailed, WaitTimeout
from stretto.graph import paths
from stretto.ledger.schema.rows import Failure
from stretto_drivers.errors import Aborted
from stretto_memory import values
from stretto_memory.errors import LimitExceeded
from stretto_workers.pools.durable import children
from stretto_workers.pools.durable.replay import Entry, Replay
from stretto_workers.step.journal import fingerprint
from stretto_workers.step.pauses import Child, Pause
from stretto_workers.step.step import MAX_ERROR_CHARS, Step

LINGER = 0.02  # seconds of stillness after which the other threads and tasks are taken to be waiting too
REPLAY_LINGER = 1  # the same, while some of them have yet to replay their calls
IN_PLACE = 1  # a sleep of up to this many seconds keeps its worker
WRITTEN_AT_ONCE = 200  # entries

_HOLD: Reply = ("hold", None)
_STOP: Reply = ("stop", None)


@dataclasses.dataclass
class _Open:
    """A call that has no outcome yet."""

    call: Call
    request: dict[str, Any] | None
    entry: Entry
    since: float
    admitted: bool = False
    awaits: Pause | Child | None = None
    due: float | None = None  # when its sleep or its timeout ends, by `time.monotonic`

    def brief_sleep(self, now: float) -> float | None:
        """The seconds that are left, if it is a sleep that is too short to let go of the worker for."""
        left = self.due - now if self.call.kind == "sleep" and self.due is not None else None
        return left if left is not None and left <= IN_PLACE else None


class Calls:
    """Implements `stretto.durable.protocol.Host`, but for the gateway."""

    def __init__(self, step: Step, name: str) -> None:
        """`name` tells this function's calls from those of the step's other tools and hooks."""
        if step.task.private and isinstance(step.task, CodeTask):  # it may have read its secret from anywhere
            step.private = True
        self.step = step
        self.stopped: BaseException | None = None  # why this execution is over, whatever the function does
        self._name = name
        self.replay = Replay(step, f"call {name} ")
        self._lock = threading.RLock()
        self._open: dict[str, _Open] = {}
        self._running: dict[str, _Open] = {}  # the functions that run in place
        self._spoilt: set[str] = set()
        self._moved_at = time.monotonic()
        self.left = False  # the function has ended
        self._closed = False
        self._failures: Collection[str] = ()

    def begin(self, call: Call, request: dict[str, Any] | None) -> Reply:
        with self._lock:
            entry = Entry(call.kind, call.name, call.caller in ("main", "task"), self._enclosing(call))
            self._open[call.key] = _Open(call, request, entry, time.monotonic())
        return self.poll(call.key)

    def poll(self, key: str) -> Reply:
        return self._guarded(key, self._advance)

    def finish(self, key: str, value: bytes | None, error: dict[str, Any] | None) -> Reply:
        """Even once the execution has stopped, for the effect has taken place."""

        def record(opened: _Open) -> Reply:
            return _STOP if self._closed or key in self._spoilt else self._record(opened, value, error)

        return self._guarded(key, record)

    def abandon(self, key: str) -> None:
        def record(opened: _Open) -> Reply:
            if opened.admitted and not (self.stopped or self._closed or isinstance(opened.awaits, Child)):
                self._announce([opened])  # so that a replay may come to it before the calls that followed
            return "value", None

        self._guarded(key, record)

    def leave(self, failures: list[str]) -> None:
        self.left, self._failures = True, failures

    def stop(self, cause: BaseException) -> None:
        """The first cause stands, unless it would hide a fatal one or a privacy error."""
        grave = isinstance(cause, FatalError | PrivacyError)
        with self._lock:
            if self.stopped is None or (grave and isinstance(self.stopped, Pause)):
                self.stopped = cause

    def close(self, error: BaseException | None) -> None:
        """The function has returned, or raised `error`. Raises what must become of the step instead."""
        with self._lock:
            self._closed = True
        if self.stopped:
            raise self.stopped from self.stopped.__cause__
        if error is None:
            self.replay.check_end()
        elif not isinstance(error, Pause | Aborted):
            changed = list(self.replay.after_failure(self._failures).items())
            for first in range(0, len(changed), WRITTEN_AT_ONCE):
                self.replay.journal.write(dict(changed[first : first + WRITTEN_AT_ONCE]))
        if type(error) is StepFailed:  # a warm process could not hand over the failure's own kind
            described = (self.replay.entries[key].error for key in self._failures)
            if cause := next((each for each in described if each and "task" in each), None):
                raise failures.rebuild(cause)

    def running(self) -> set[str]:
        with self._lock:
            return set(self._running)

    def unvisited(self) -> list[str]:
        with self._lock:
            return list(self.replay.unvisited)

    def spoil(self, keys: Collection[str]) -> None:
        """A call inside these steps was unwound. Whatever they make of that is not their result."""
        with self._lock:
            self._spoilt.update(keys)

    def inside(self, key: str) -> Step:
        """The step, with a section of the journal for what the call `key` does."""
        fork = self.step.fork()
        fork.journal = self.step.journal.section(f"inside {self._label(self._open[key])} ")
        return fork

    def _guarded(self, key: str, act: Callable[[_Open], Reply]) -> Reply:
        """A fault on this side ends the execution. A function that caught it could not replay that."""
        if (opened := self._open.get(key)) is None:
            return _STOP
        try:
            reply = act(opened)
        except Exception as error:
            self.stop(error)
            reply = _STOP
        if reply[0] not in ("hold", "go"):
            with self._lock:
                self._open.pop(key, None)
                self._running.pop(key, None)
                self._moved_at = time.monotonic()
                if reply[0] == "stop" and opened.call.kind != "model":
                    self.spoil(opened.entry.within)
        return reply

    def _enclosing(self, call: Call) -> list[str]:
        if call.parent is None:  # a request to the gateway does not say which step it comes from
            return list(self._running)
        parent = self._running.get(call.parent)
        return [*(parent.entry.within if parent else ()), call.parent] if call.parent else []

    def _advance(self, opened: _Open) -> Reply:
        self.step.abort.check()
        call = opened.call
        with self._lock:
            if self.stopped or self.left or self._closed:
                return _STOP
            if not opened.admitted:
                if not self.replay.admits(call, opened.since):
                    return _HOLD
                if len(self.replay) > limits.MAX_CALLS:
                    raise LimitExceeded(
                        f"the function made more than {limits.MAX_CALLS:,} calls through its Context. "
                        "Give parts of the work to `context.map` or `context.run`."
                    )
                opened.admitted, self._moved_at = True, time.monotonic()
                opened.entry = self.replay.entries.get(call.key, opened.entry)
            outer = [self._running[key] for key in opened.entry.within if key in self._running]
        if opened.awaits is None:
            if opened.entry.state in ("done", "failed"):
                return self._deliver(opened)
            self._announce(outer)
            self._transcribe_start(opened)
            if reply := self._start(opened):
                return reply
        return self._wait(opened)

    def _announce(self, calls: Collection[_Open]) -> None:
        """Journal that these have begun, so that a replay knows them."""
        with self._lock:
            new = {each.call.key: each.entry for each in calls if each.call.key not in self.replay.entries}
            if new:  # under the lock, or it could overwrite the outcome
                self.replay.journal.write({key: entry.marked() for key, entry in new.items()})
                self.replay.entries.update(new)

    def _transcribe_start(self, opened: _Open) -> None:
        step, call = self.step, opened.call
        under_way = call.key in self.replay.entries and opened.entry.state == "begun"
        if step.transcript.kept and call.kind != "model" and not under_way:  # the gate records a model's
            arguments = {name: part for name, part in (opened.request or {}).items() if name != "definition"}
            arguments = step.services.codec.load(call.shown) if call.shown else arguments
            name = call.name if call.kind in ("step", call.name) else f"{call.kind} {call.name}"
            step.transcript.begin(
                self._label(opened), "tool_call", name, arguments=arguments, private=self._withheld()
            )

    def _transcribe_end(self, opened: _Open) -> None:
        step, entry = self.step, opened.entry
        if step.transcript.kept and entry.kind != "model":
            outcome: dict[str, Any]
            if entry.error:
                outcome = {"error": step.scrub(entry.error["message"])[:MAX_ERROR_CHARS]}
            else:
                outcome = {"result": entry.value and step.services.codec.load(entry.value)}
            step.transcript.change(
                self._label(opened), ended=time.time(), private=self._withheld(), **outcome
            )

    def _withheld(self) -> bool:
        task = self.step.task
        return bool(self.step.private or task.private or task.on_after_run or task.off_prompt)

    def _label(self, opened: _Open) -> str:
        """Tells the call from all others of the step, and from its own earlier rounds."""
        return f"{self._name} {opened.call.key} {opened.entry.round}"

    def _start(self, opened: _Open) -> Reply | None:
        """The call's outcome, or None once it says what it awaits."""
        call, request, entry = opened.call, opened.request, opened.entry
        if request is None:
            if call.kind == "step":
                with self._lock:
                    self._running[call.key] = opened
            return "go", None
        if "definition" in request and entry.state == "begun" and call.key in self.replay.entries:
            return self._collect(opened)
        try:
            if "definition" in request:
                opened.awaits = children.checked(self.step, request)
                return None
            self._announce([opened])
            value = self._wait_for(self._label(opened), call, request)
            return self._record(opened, values.encode(value))
        except (DefinitionError, WaitTimeout) as error:
            return self._record(opened, None, failures.describe(error))
        except Pause as pause:
            if (ends := pause.conditions[0].ends) is not None:
                left = (ends - self.step.services.ledger.now()) / 1000
                opened.due = time.monotonic() + left
            opened.awaits = pause
            return None

    def _wait_for(self, name: str, call: Call, request: dict[str, Any]) -> Any:
        if call.kind == "ask":
            return self.step.ask(name, request["prompt"], request["timeout"])
        if call.kind == "wait":
            return self.step.wait(name, call.name, request["schema"], request["timeout"])
        self.step.sleep(name, request["seconds"])
        return None

    def _scope(self, call: Call) -> str:
        return f"{call.kind}-{fingerprint(self._name, call.key)[:10]}"

    def _collect(self, opened: _Open) -> Reply:
        ended = children.outcome(self.step, self._scope(opened.call))
        if ended.private:
            self.step.private = True
        if isinstance(ended, Failure):
            if ended.kind == PrivacyError.__name__:  # the function may not catch it
                self._make_again(opened)
                raise PrivacyError(f'task "{paths.public(ended.step)}" failed: {ended.message}')
            failed = {"kind": ended.kind, "message": ended.message, "task": paths.public(ended.step)}
            return self._record(opened, None, failed)
        return self._record(opened, values.encode(ended.value))

    def _make_again(self, opened: _Open) -> None:
        """So that a resume goes on inside the call, and does not read its failure."""
        with self._lock:
            opened.entry.state, opened.entry.round = "again", opened.entry.round + 1
            self.replay.journal.write({opened.call.key: opened.entry.marked()})

    def _record(self, opened: _Open, value: bytes | None, error: dict[str, Any] | None = None) -> Reply:
        step, call, entry = self.step, opened.call, opened.entry
        about = {"id": call.key, "kind": call.kind, "name": call.name, "failed": bool(error)}
        if opened.request and "definition" in opened.request and call.key in self.replay.entries:
            about["scope"] = paths.public(paths.child_scope(step.path, self._scope(call)))
        with self._lock:
            entry.state, entry.value, entry.error = "failed" if error else "done", value, error
            entry.optional, entry.private = False, step.private
            self.replay.entries[call.key] = entry
        self._transcribe_end(opened)
        event = "call", step.event_data(**about)
        step.keep_paid(lambda: self.replay.journal.write({call.key: entry.marked()}, event))
        return self._deliver(opened)

    def _deliver(self, opened: _Open) -> Reply:
        entry = opened.entry
        if entry.private:
            self.step.private = True
        if entry.state == "done":
            value = entry.value and self.step.services.codec.load(entry.value)
            return "value", self.step.touch(value)  # the function can read any handle that it holds
        with self._lock:
            self.replay.note_failure(opened.call.key)
        return "error", entry.error

    def _wait(self, opened: _Open) -> Reply:
        now = time.monotonic()
        if (left := opened.brief_sleep(now)) is not None:
            return ("hold", left) if left > 0 else self._record(opened, None)
        with self._lock:
            if not self.stopped and (opened.call.caller == "blocking" or self._is_still(opened, now)):
                self.stop(self._pause(now))
            return _STOP if self.stopped else _HOLD

    def _is_still(self, asking: _Open, now: float) -> bool:
        linger = REPLAY_LINGER if self.replay.unvisited else LINGER
        if asking.call.caller != "main" and now - self._moved_at < linger:
            return False
        still = {key for each in self._waits(now) for key in (each.call.key, *each.entry.within)}
        return still.issuperset(self._open)

    def _waits(self, now: float) -> list[_Open]:
        return [each for each in self._open.values() if each.awaits and each.brief_sleep(now) is None]

    def _pause(self, now: float) -> Pause:
        """A step waits for one sort of thing at a time. It comes to the others when it is executed again."""
        waits = self._waits(now)
        if named := {self._scope(e.call): e.awaits for e in waits if isinstance(e.awaits, Child)}:
            begun = {
                each.call.key: dataclasses.replace(each.entry, state="begun", optional=False).marked()
                for each in waits
                if isinstance(each.awaits, Child)
            }
            return children.opening(self.step, named, self.replay.journal.dump(begun))
        return Pause([c for each in waits if isinstance(each.awaits, Pause) for c in each.awaits.conditions])
