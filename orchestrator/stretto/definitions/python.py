"""A Python function as a structure."""

import contextlib
import inspect
import re
from collections.abc import Callable, Collection, Coroutine, Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Generic, Protocol, TypeVar, overload

import msgspec

from stretto.definitions import adapters, functions, signatures
from stretto.definitions.base import Result, Structure, Task
from stretto.definitions.code import CodeTask
from stretto.definitions.fields import Function, Names
from stretto.errors import DefinitionError
from stretto.templates.names import Reference
from stretto_drivers.errors import suggest
from stretto_memory.artifacts import Artifact

R = TypeVar("R")

workflow_functions: set[Callable[..., Any]] = set()


class WorkflowFunctionTask(CodeTask, frozen=True, tag="workflow_function"):
    """The one task of a PythonWorkflow. Its function is called with the structure's inputs and args."""

    default_pool: ClassVar[str] = "prompt"
    light: ClassVar[bool] = False
    reusable: ClassVar[bool] = False  # the steps that it starts are taken over

    def references(self) -> Iterator[Reference]:
        yield from (Reference(name, guarded=True) for name in ("inputs", "args"))


class PythonWorkflow(Structure, Generic[Result], frozen=True, tag="python"):
    """What `@stretto.workflow` gives. Its inputs are the function's parameters, by name or by position."""

    function: Function
    parameters: Names | None = None  # None: not known, or it takes any
    required: Names = ()
    pool: str | None = None
    retries: Annotated[int, msgspec.Meta(ge=0)] | None = None

    def members(self) -> Sequence[Task]:
        return [WorkflowFunctionTask("main", self.function, pool=self.pool, retries=self.retries)]

    def argument_problems(self, inputs: Collection[str], args: int) -> Iterator[str]:
        where, known = f'workflow "{self.name}"', self.parameters
        by_position = () if known is None else known[:args]
        for name in self.required if known is not None or not args else ():
            if name not in inputs and name not in by_position:
                yield f'{where} needs the input "{name}".{suggest(name, map(str, inputs))} Pass it in `inputs`.'
        if known is None:
            return
        if args > len(known):
            yield f"{where} takes {len(known)} arguments, and is given {args}. Remove the others."
        for name in inputs:
            if name not in known:
                yield f'{where} has no parameter "{name}".{suggest(str(name), known)} Remove it from `inputs`.'
            elif name in by_position:
                yield f'{where} is given "{name}" both in `args` and in `inputs`. Remove one.'

    def check_values(self, inputs: Mapping[str, Any], args: Sequence[Any]) -> None:
        if function := functions.registered.get(str(self.function)):  # or else its worker will check them
            try:
                given = {**signatures.by_name(function, args)[0], **inputs}
                signatures.from_values(function, given, strict=True)
            except adapters.Invalid as error:
                raise DefinitionError(f'workflow "{self.name}": {error}') from None

    def typed_result(self, value: Any) -> Result:
        function = functions.registered.get(str(self.function))
        result: Result = as_type(value, returned_by(function)) if function else value
        return result


def returned_by(function: Callable[..., Any]) -> Any:
    return signatures.resolved(inspect.signature(function).return_annotation, function)


def as_type(value: Any, hint: Any) -> Any:
    """A result that has travelled, as its annotated type. One that does not fit is left, as Python leaves it."""
    if hint is bytes and isinstance(value, Artifact):  # a step's bytes are kept as an artifact
        return value.read()
    with contextlib.suppress(adapters.Invalid):
        return adapters.convert(value, hint)
    return value


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[..., Coroutine[Any, Any, R]], /) -> PythonWorkflow[R]: ...
    @overload
    def __call__(self, function: Callable[..., R], /) -> PythonWorkflow[R]: ...


@overload
def workflow(function: Callable[..., Coroutine[Any, Any, R]], /) -> PythonWorkflow[R]: ...
@overload
def workflow(function: Callable[..., R], /) -> PythonWorkflow[R]: ...
@overload
def workflow(
    *,
    name: str | None = None,
    pool: str | None = None,
    retries: int | None = None,
    timeout: float | None = None,
    on_end: Function | None = None,
) -> _Decorator: ...
def workflow(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    pool: str | None = None,
    retries: int | None = None,
    timeout: float | None = None,
    on_end: Function | None = None,
) -> Any:
    """Register a function, and give it as a structure. `name` names both, so that the code can move."""

    def structure(target: Callable[..., Any]) -> PythonWorkflow[Any]:
        registered = functions.function(name=name and re.sub(r"[^\w.]+", "_", name))(target)
        workflow_functions.add(registered)
        kinds = {each.kind for each in inspect.signature(target).parameters.values()}
        takes_any = not kinds.isdisjoint((inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD))
        named = signatures.parameters_of(target).named
        signatures.parameters_of.cache_clear()  # an annotation may name a class further down its module
        return PythonWorkflow(
            name or target.__name__,
            registered,
            None if takes_any else tuple(named),
            tuple(key for key, parameter in named.items() if parameter.required),
            pool,
            retries,
            timeout=timeout,
            on_end=on_end,
        )

    return structure if function is None else structure(function)
