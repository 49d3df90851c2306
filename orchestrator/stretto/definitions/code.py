"""Tasks that run code, and the context that a function may ask for."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar

from stretto.definitions.base import Task
from stretto.definitions.fields import Function, Names, Role, Value, Values
from stretto.errors import DefinitionError
from stretto.templates.names import Reference
from stretto.templates.references import in_source


@dataclass
class BaseContext:
    """What `Context` and `AsyncContext` tell a function."""

    run_id: str
    task: str
    attempt: int
    idempotency_key: str  # the same on every attempt
    memory: Any
    next_task: str | None = None  # in a Flow, set it to choose what runs next
    tags: dict[str, str] = field(default_factory=dict)  # the run's; no model sees or chooses them
    tenant: str | None = None
    input: Any = None  # the step's, rendered and past `on_before_run`
    _workspace: str | None = field(default=None, repr=False, kw_only=True)

    @property
    def workspace(self) -> Path:
        """The agent's folder. What a tool has changed in it is saved when the tool returns."""
        if self._workspace is None:
            raise DefinitionError(
                "only the function tools of an agent that has a WorkspaceTool have a workspace."
            )
        return Path(self._workspace)


def _read_source(source: Any) -> str:
    if not isinstance(source, str):
        raise DefinitionError(f'`source` is Python text, or "file:path", not {source!r}.')
    if not source.startswith("file:"):
        indented = source.lstrip("\r\n").startswith((" ", "\t"))  # a triple-quoted block in indented code
        return textwrap.dedent(source) if indented else source
    path = Path(source.removeprefix("file:").strip())
    try:
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise DefinitionError(
            f"cannot read the source file {path}: {error}. Check its path and encoding."
        ) from None


Source = Annotated[str, Role("source", _read_source)]


class CodeTask(Task, frozen=True):
    default_pool: ClassVar[str] = "code"
    input_field: ClassVar[str] = "args"
    light: ClassVar[bool] = True

    function: Function | None = None
    args: Values = {}
    source: Source | None = None

    def references(self) -> Iterator[Reference]:
        yield from super().references()
        if self.source is not None:
            yield from in_source(self.source)


class CodeExecutionTask(CodeTask, frozen=True, tag="code_execution"):
    """Call a registered `function`, or run `source` in the sandbox."""

    def problems(self) -> Iterator[str]:
        if (self.function is None) == (self.source is None):
            yield "give either `function` or `source`."


class BranchTask(CodeTask, frozen=True, tag="branch"):
    """Pick one, several or none of `options`. Those not picked are skipped."""

    choose: Value = None
    options: Names = ()

    def choices(self) -> Sequence[str]:
        return self.options

    def problems(self) -> Iterator[str]:
        if [self.function, self.source, self.choose].count(None) != 2:
            yield "give exactly one of `function`, `source` and `choose`."
        if not self.options:
            yield "`options` is empty. List the ids of the tasks that the branch may pick."
