"""Running a model's tool calls: each is journalled, and what is private is kept from an untrusted model."""

import contextlib
import itertools
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from stretto.definitions.adapters import Invalid
from stretto.definitions.base import Tool
from stretto.definitions.prompt import HandoffTool
from stretto.definitions.schemas import for_model
from stretto.errors import ClusterError, FatalError, PrivacyError, Rejected
from stretto.graph import paths
from stretto.ledger.schema.rows import Failure, Marked
from stretto.ledger.schema.turns import ToolUse, Turn
from stretto.templates.render import to_text
from stretto_drivers.chat.base import Message, ToolCall, ToolSpec
from stretto_drivers.chat.common import as_json
from stretto_drivers.errors import Aborted, PassingError, StrettoError, suggest
from stretto_memory import values
from stretto_memory.artifacts import Artifact
from stretto_workers.pools.prompt import recall, reruns, schemas
from stretto_workers.pools.prompt.approvals import Rejection, rejections
from stretto_workers.pools.prompt.dialogue import Dialogue
from stretto_workers.pools.prompt.schemas import Misfit
from stretto_workers.pools.prompt.structured import OUTPUT_TOOL
from stretto_workers.reuse.calls import CHANGED_FILES, outcome_of
from stretto_workers.reuse.digest import tool_version
from stretto_workers.step.actions import Action, CheckedCall, Effect
from stretto_workers.step.effects import permit
from stretto_workers.step.journal import fingerprint
from stretto_workers.step.pauses import Child, Pause
from stretto_workers.step.registry import executor
from stretto_workers.step.step import Step

MAX_NAME_CHARS = 64
PARALLEL_CALLS = 16
_STEP_FAULTS = (FatalError, PassingError, Aborted, ClusterError)  # no model can work around these
_RECALL = Tool()
_WITHHELD = "the tool failed. Its error may quote private data, and is withheld."


class Outcome(msgspec.Struct, omit_defaults=True):
    """What the agent gets of a call."""

    value: Any = None
    error: str | None = None
    handles: list[Any] = []  # those inside a value that went to memory


class _Running(NamedTuple):
    name: str  # the call's id in events; and that of its journal entry, and of its child's scope
    call: CheckedCall
    step: Step


class Toolbox:
    def __init__(self, dialogue: Dialogue, offered: Sequence[tuple[Tool, Action]], reflect: bool) -> None:
        """Without `reflect` no model reads the results, so none is withheld and an error fails the step."""
        self._dialogue = dialogue
        self._step = dialogue.step
        self._reflect = reflect
        self._withhold = reflect and not self._step.models.config(dialogue.alias).trusted
        self._all = dict(zip(legal_names([action.name for _, action in offered]), offered, strict=True))

    @property
    def _offered(self) -> dict[str, tuple[Tool, Action]]:
        """The search of what the prompt leaves out is offered once there is something."""
        searches = self._dialogue.view.leaves_out
        return {name: each for name, each in self._all.items() if searches or each[0] is not _RECALL}

    @property
    def specs(self) -> tuple[ToolSpec, ...]:
        return tuple(
            ToolSpec(name, action.description, for_model(action.parameters))
            for name, (_, action) in self._offered.items()
        )

    def handoff(self, calls: Sequence[ToolCall], results: Sequence[Message]) -> str | None:
        """The agent that the first sound one of a round's handoffs names."""
        made = (
            self._all[call.name][0]
            for call, result in zip(calls, results, strict=True)
            if not result.is_error
        )
        return next((tool.target for tool in made if isinstance(tool, HandoffTool)), None)

    def read(self, call: ToolCall) -> CheckedCall:
        """Check a model's tool call. Raises Misfit if it is not valid."""
        if call.name == OUTPUT_TOOL:
            raise Misfit("a final answer cannot come with other calls. Give it once you have their results")
        if call.name not in self._all:
            raise Misfit(
                f'there is no tool "{call.name[:200]}".{suggest(call.name, self._offered)} '
                f"The tools are: {', '.join(self._offered)}"
            )
        tool, action = self._all[call.name]
        try:
            arguments = schemas.parse(call.arguments)
            schemas.check(arguments, {"type": "object"})
            with contextlib.suppress(re.error):  # a pattern in another dialect is left to the tool
                schemas.check(arguments, action.parameters)
            if action.check and not self._reflect:  # else the call itself tells the model
                action.check(arguments)
        except (Misfit, Invalid) as misfit:
            raise Misfit(f'"{call.name}" did not run, because of its arguments: {misfit}') from None
        return CheckedCall(tool, action, arguments)

    def answer(self, turn: int, calls: Sequence[ToolCall]) -> list[Message]:
        """What a model is told of each of its calls."""
        outcomes: dict[int, Outcome] = {}
        sound: dict[int, CheckedCall] = {}
        for place, call in enumerate(calls):
            try:
                sound[place] = self.read(call)
            except Misfit as misfit:
                outcomes[place] = Outcome(error=str(misfit))
                self._refused(turn, place, call, misfit)
        outcomes.update(zip(sound, self.run(turn, list(sound.values())), strict=True))
        messages = [_message(call, outcomes[place]) for place, call in enumerate(calls)]
        self._step.transcript.know(messages)
        return messages

    def _refused(self, turn: int, place: int, call: ToolCall, misfit: Misfit) -> None:
        step, entry = self._step, f"refused-{turn}-{place}"
        if not step.journal.get(entry):  # once, however often the step is executed
            step.transcript.begin(entry, "tool_call", call.name, arguments=call.arguments)
            step.transcript.change(
                entry, ended=time.time(), error=str(misfit), private=step.private or step.task.private
            )
            step.journal.put(entry, Marked(True))

    def run(self, turn: int, calls: Sequence[CheckedCall]) -> list[Outcome]:
        """In parallel. The agent takes their marks only afterwards, so that timing decides nothing."""
        running = [self._prepare(turn, place, call) for place, call in enumerate(calls, 1)]
        new = {
            each.name: each.call
            for each in running
            if not reruns.from_record(each.step, each.name, each.call)
        }
        rejected = rejections(self._step, new)
        if rejected and not self._reflect:
            # So that a resumed run asks again.
            self._step.journal.discard_on_retry.update(each.field for each in rejected.values())
            raise Rejected(next(iter(rejected.values())).message)
        results: dict[str, Marked] = {}
        ordered = [each for each in running if each.call.action.ordered]
        first = [each for each in running if not each.call.action.ordered or each is ordered[0]]
        for stage in (first, *([each] for each in ordered[1:])):
            results |= self._together(stage, rejected)
        return [msgspec.convert(self._step.take(results[each.name]), Outcome) for each in running]

    def _together(self, running: Sequence[_Running], rejected: Mapping[str, Rejection]) -> dict[str, Marked]:
        started = self._step.parallel(
            lambda each: self._start(each, rejected.get(each.name)), running, PARALLEL_CALLS
        )
        results = {
            each.name: result
            for each, result in zip(running, started, strict=True)
            if isinstance(result, Marked)
        }
        waiting = [
            (each, result) for each, result in zip(running, started, strict=True) if isinstance(result, Child)
        ]
        if waiting:
            ends = self._step.spawn({each.name: child for each, child in waiting}, catch=self._reflect)
            for (each, _), ended in zip(waiting, ends, strict=True):
                results[each.name] = self._finish(each, _after_child(each, ended))
        return results

    def _prepare(self, turn: int, place: int, call: CheckedCall) -> _Running:
        name = f"call-{turn}-{place}-{fingerprint(call.action.name, repr(call.arguments))[:8]}"
        fork = self._step.fork()
        fork.seen = list(fork.seen)  # what a call stores before it is known to be private stays with it
        fork.idempotency_key += f"/{name}"
        return _Running(name, call, fork)

    def _start(self, running: _Running, rejection: Rejection | None) -> Marked | Child:
        name, (tool, action, arguments), fork = running
        if entry := fork.journal.get(name):
            return entry
        fork.abort.check()
        paused = f"paused {name}"
        recorded = reruns.from_record(fork, name, running.call)
        if not (resumed := fork.journal.get(paused)):
            fork.transcript.begin(
                name,
                "tool_call",
                action.name,
                arguments=arguments,
                private=fork.private or fork.task.private,
                version=tool_version(fork, tool),
                reused=bool(recorded),
            )
        if rejection:
            _transcribe(running, error=rejection.message)
            entry = Marked({"error": rejection.message}, fork.private or fork.task.private)
            ended = fork.event_data(id=name, tool=action.name, failed=True, rejected=True)
            self._draft(running, entry)
            fork.journal.write({name: entry}, ("tool_call", ended))
            return entry
        if not resumed:
            self._draft(running, None)
            fork.emit("tool_started", id=name, tool=action.name)
        if recorded and (self._reflect or recorded.error is None):
            return self._finish(running, outcome_of(fork, recorded))
        try:
            if fork.rerun and reruns.needs_permit(running.call):
                permit(fork, name, action.name, arguments)
                fork.permitted = True
            if action.external and (fork.private or fork.task.private):
                raise PrivacyError(
                    f'"{action.name}" sends its arguments out of the cluster, and this task has read private '
                    "data. Call it in a task that has not."
                )
            result = action.call(fork, arguments)
        except Pause:
            if not resumed:
                fork.journal.put(paused, Marked(True))
            raise
        except Exception as error:
            fork.private |= tool.private
            if isinstance(error, _STEP_FAULTS) or not self._reflect:
                self._step.private |= fork.private  # the error may quote what the call read
                _transcribe(running, error=fork.failure(error).message)
                with contextlib.suppress(Aborted, ClusterError):
                    fork.emit("tool_call", id=name, tool=action.name, failed=True)
                raise
            return self._finish(running, fork.failure(error))
        if isinstance(result, Child):
            result.private |= fork.private
            if not resumed:
                fork.transcript.change(name, scope=paths.child_scope(fork.path, name))
                fork.journal.put(paused, Marked(True))
            return result
        return self._finish(running, Marked(result))

    def _finish(self, running: _Running, ended: Marked | Failure) -> Marked:
        name, (tool, action, _), fork = running
        ended = fork.heard(ended) if isinstance(ended, Failure) else ended
        fork.private |= tool.private or ended.private
        effect = ended.value if isinstance(ended, Marked) and isinstance(ended.value, Effect) else None
        if isinstance(ended, Failure):
            shown = ended.message if not (fork.private or fork.withheld or ended.private) else "(private)"
            fork.log.warning("tool call failed", tool=action.name, kind=ended.kind, error=shown)
            withheld = fork.private and self._withhold
            # A refusal names no content, and tells the model what to do instead.
            text = _WITHHELD if withheld and ended.kind != PrivacyError.__name__ else ended.message
            entry = Marked({"error": text}, fork.private and not withheld)
            _transcribe(running, error=ended.message, traceback=ended.traceback)
        else:
            entry = self._result(tool, fork, (effect or ended).value)
            _transcribe(running, result=entry.value["value"])
        self._draft(running, entry)
        if effect:
            if effect.changes:
                fork.transcript.change(name, stop=CHANGED_FILES)
            effect.save(fork.journal.dump({name: entry}))
        else:
            fork.journal.put(name, entry)
        fork.emit(
            "tool_call", id=name, tool=action.name, failed=isinstance(ended, Failure), **_trace(fork, ended)
        )
        return entry

    def _draft(self, running: _Running, entry: Marked | None) -> None:
        """The conversation hears of a call as it starts and as it ends, so it knows of it however the turn ends."""
        name, (tool, action, arguments), fork = running
        if not self._dialogue.conversation or tool is _RECALL:
            return
        offered = next(legal for legal, each in self._all.items() if each[1] is action)
        result = entry and _text(msgspec.convert(entry.value, Outcome))
        part = Turn(
            tools=[ToolUse(offered, as_json(arguments), result)], private=bool(entry and entry.private)
        )
        place = int(name.split("-")[2])
        self._dialogue.draft(
            f"call {place:06}", part, by=fork, given=values.artifacts_in(entry and entry.value)
        )

    def _result(self, tool: Tool, fork: Step, value: Any) -> Marked:
        private, binary = fork.private, isinstance(value, bytes | bytearray | memoryview)
        if not binary:
            value = fork.services.codec.copy(value)  # as a replay will give it
        if private:
            value = values.map_artifacts(value, lambda artifact: artifact.replace(private=True))
        handles = [fork.memory.keep(handle) for handle in values.artifacts_in(value)]
        if binary or tool.off_prompt or (private and self._withhold):
            return Marked({"value": fork.memory.keep(value), "handles": handles})
        return Marked({"value": value}, private and not isinstance(value, Artifact))


@contextlib.contextmanager
def open_toolbox(dialogue: Dialogue, tools: Sequence[Any], reflect: bool) -> Iterator[Toolbox]:
    with contextlib.ExitStack() as closing:
        offered = []
        for tool in tools:
            for action in executor(tool)(tool, dialogue.step):
                offered.append((tool, action))
                if action.close:
                    closing.callback(action.close)
        if reflect:
            offered.append(
                (_RECALL, recall.action(dialogue.progress, dialogue.conversation, dialogue.window.room))
            )
        yield Toolbox(dialogue, offered, reflect)


def _after_child(running: _Running, ended: Marked | Failure) -> Marked | Failure:
    _, (_, action, _), fork = running
    if isinstance(ended, Failure) or not action.then:
        return ended
    try:
        return Marked(action.then(fork, fork.take(ended)))
    except _STEP_FAULTS:
        raise
    except StrettoError as error:
        return fork.failure(error)


def _transcribe(running: _Running, **outcome: Any) -> None:
    step = running.step
    step.transcript.change(
        running.name, ended=time.time(), private=step.private or step.task.private, **outcome
    )


def _trace(step: Step, ended: Marked | Failure) -> dict[str, str]:
    """The agent goes on after a tool's failure, so its event must carry the traceback."""
    if isinstance(ended, Failure) and ended.traceback and not step.private:
        return {"traceback": ended.traceback}
    return {}


def _message(call: ToolCall, outcome: Outcome) -> Message:
    return Message("tool", _text(outcome), tool_call_id=call.id, is_error=outcome.error is not None)


def _text(outcome: Outcome) -> str:
    return to_text(outcome.value) if outcome.error is None else f"Error: {outcome.error}"


def legal_names(names: Sequence[str]) -> list[str]:
    """Names that every provider takes, and no two alike. One that is legal already stays."""
    stems = [re.sub(r"[^A-Za-z0-9_-]+", "_", name) for name in names]
    stems = [(stem if stem[:1].isalpha() else f"tool_{stem}")[:MAX_NAME_CHARS] for stem in stems]
    chosen: dict[int, str] = {}
    for place in sorted(range(len(names)), key=lambda place: stems[place] != names[place]):
        stem, taken = stems[place], {OUTPUT_TOOL, *chosen.values()}
        numbered = (f"{stem[: MAX_NAME_CHARS - len(str(n)) - 1]}_{n}" for n in itertools.count(2))
        chosen[place] = next(name for name in itertools.chain([stem], numbered) if name not in taken)
    return [chosen[place] for place in range(len(names))]
