"""What may be served of a run. Every value passes through here, so that nothing private does."""

import functools
from typing import Any, Literal

import msgspec
from pydantic import BaseModel

from stretto.client.events import Event, decode_event
from stretto.client.records import Question
from stretto.client.usage import Usage, read_usage, total
from stretto.graph import paths
from stretto.graph.compile import Graph
from stretto.ledger.runs.reads import Entry, tags_of
from stretto.ledger.schema.rows import Marked, QuestionRow
from stretto.services import Services
from stretto.views.withheld import is_withheld
from stretto_memory.artifacts import Artifact
from stretto_memory.codec.json_data import to_data
from stretto_memory.values import artifacts_in

WITHHELD = "(private)"

# Only what is listed is served, so a traceback or a worker's name is not, nor any field that comes later.
_PLAIN_FIELDS = frozenset(
    {"attempt", "call", "delay", "failed", "id", "offset", "rejected", "secret", "until"}
)
_TEXT_FIELDS = frozenset({"kind", "message", "name", "signal", "text", "tool"})


class RunSummary(BaseModel):
    id: str
    structure: str
    status: str
    created: float
    tags: dict[str, str]


class RunError(BaseModel):
    kind: str
    message: str
    task: str | None


class OpenQuestion(BaseModel):
    id: str
    kind: Literal["text", "approval"]
    prompt: str
    secret: bool
    withheld: bool = False
    task: str | None = None
    tool: str | None = None
    arguments: dict[str, Any] | None = None


class RunUsage(BaseModel):
    input_tokens: int
    output_tokens: int
    dollars: float
    calls: int
    cached_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int


class RunState(RunSummary):
    result: Any = None
    withheld: bool = False  # the result is private
    error: RunError | None = None
    usage: RunUsage
    questions: list[OpenQuestion]


class View:
    def __init__(self, services: Services, run_id: str) -> None:
        self.id = run_id
        self._services = services
        self._runs = services.ledger.runs
        self._hidden_scopes: dict[str, bool] = {}

    @functools.cached_property
    def graph(self) -> Graph:
        return self._runs.graph(self.id, self._runs.meta(self.id)["graph"])

    def status(self) -> str:
        return self._runs.status(self.id)

    def summary(self, status: str) -> RunSummary:
        brief = self._runs.brief(self.id)
        created = int(brief["created"]) / 1000
        return RunSummary(
            id=self.id, structure=brief["name"], status=status, created=created, tags=tags_of(brief)
        )

    def state(self) -> RunState:
        status = self.status()
        result = self.result() if status == "succeeded" else Marked(None)
        return RunState(
            **dict(self.summary(status)),
            result=result.value,
            withheld=result.private,
            error=self.error() if status == "failed" else None,
            usage=RunUsage(**msgspec.structs.asdict(self.usage())),
            questions=list(map(self.question, self._runs.questions(self.id))),
        )

    def usage(self) -> Usage:
        return total(used for step in read_usage(self._services, self.id).values() for used in step.values())

    def result(self) -> Marked:
        """As JSON data."""
        value, private = self._result()
        return Marked(to_data(value, _described), private)

    def artifact(self, namespace: str) -> Artifact | None:
        handles = artifacts_in(self._result().value if self.status() == "succeeded" else None)
        return next((each for each in handles if each.namespace == namespace and not each.private), None)

    def _result(self) -> Marked:
        [found] = self._runs.results(self.id, [""], self.graph)
        return Marked(None, True) if found.private else found

    def error(self) -> RunError | None:
        error = self._runs.scopes(self.id, [""])[""].error
        if error is None:
            return None
        if self._is_hidden(error.step):
            return RunError(kind=error.kind, message=WITHHELD, task=None)
        message = WITHHELD if error.private else error.message
        return RunError(kind=error.kind, message=message, task=paths.public(error.step) or None)

    def question(self, row: QuestionRow) -> OpenQuestion:
        asked = Question.of(row)
        if row.private or self._is_hidden(row.step):
            return OpenQuestion(id=row.id, kind=asked.kind, prompt=WITHHELD, secret=row.secret, withheld=True)
        return OpenQuestion(**msgspec.structs.asdict(asked))

    def event(self, entry: Entry) -> Event | None:
        """None for what code prints, and for a step inside a private container unless it needs an answer."""
        event, hidden = decode_event(entry), self._is_hidden(entry.path)
        if event.type == "output" or (hidden and event.type not in ("question", "answer")):
            return None
        if event.type == "question":
            data = self.question(msgspec.convert(event.data, QuestionRow)).model_dump()
        else:
            # A container's failure, and the run's, repeat that of the step inside.
            private = hidden or event.data.get("private") or self._is_hidden(event.data.get("step", ""))
            served = _PLAIN_FIELDS if private else _PLAIN_FIELDS | _TEXT_FIELDS
            data = {name: value for name, value in event.data.items() if name in served}
            data |= {"withheld": True} if private else {}
        return msgspec.structs.replace(event, task=None if hidden else event.task, data=data)

    def _is_hidden(self, path: str) -> bool:
        scope = paths.split(path)[0] if path else ""
        if scope and scope not in self._hidden_scopes:
            self._hidden_scopes[scope] = is_withheld(self._runs, self.id, path)
        return self._hidden_scopes.get(scope, False)


def _described(value: Any) -> Any:
    if not isinstance(value, Artifact):
        return str(value)
    if value.private:
        return {"artifact": None, "withheld": True}
    return {"artifact": value.namespace, "mime": value.mime, "size": value.size, "name": value.name}
