"""The calls that make a function durable."""

import dataclasses
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from types import UnionType
from typing import TYPE_CHECKING, Any, Concatenate, Literal, NoReturn, ParamSpec, TypeVar, overload

from stretto.definitions.approvals import Audience
from stretto.definitions.base import Result, Runnable, Structure, Task
from stretto.definitions.code import BaseContext
from stretto.definitions.python import PythonWorkflow
from stretto.errors import DefinitionError

if TYPE_CHECKING:  # asyncio is slow to import
    from stretto.durable.caller import Caller
    from stretto.durable.session import Session

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

Awaited = Coroutine[Any, Any, T]
Shape = Mapping[str, Any] | UnionType  # a schema that names no one class


@dataclasses.dataclass(frozen=True)
class Gateway:
    """An OpenAI-compatible endpoint, whose key works until the function returns or is put out of memory."""

    url: str
    key: str = dataclasses.field(repr=False)

    @property
    def anthropic_url(self) -> str:
        """The base URL for Anthropic's clients, which add the version themselves."""
        return self.url.removesuffix("/v1")


@dataclasses.dataclass
class _Durable(BaseContext):
    _session: "Session | None" = dataclasses.field(default=None, repr=False, compare=False, kw_only=True)
    _owner: str = dataclasses.field(default="", repr=False, compare=False, kw_only=True)

    @property
    def _calls(self) -> "Caller":
        from stretto.durable.caller import Caller

        if self._session is None:
            raise DefinitionError("this Context belongs to no step. Run the function through a Client.")
        return Caller(self._session, self)

    @property
    def gateway(self) -> Gateway:
        """A request's `model` is an alias. Each is journalled, and passes the budget, limits and privacy check."""
        return Gateway(*self._calls.session.gateway())

    def _inside(self, key: str, first: str, awaited: bool) -> BaseContext:
        """The Context of the step `key`. All its tries have the idempotency key of the `first`."""
        given = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        given |= {"_owner": key, "idempotency_key": f"{self.idempotency_key.partition('#')[0]}#{first}"}
        return (AsyncContext if awaited else Context)(**given)


class Context(_Durable):
    """Handed to a function's parameter that is annotated with this class."""

    @overload
    def step(
        self,
        function: Callable[Concatenate["Context", P], R],
        pool: str | None = None,
        retries: int | None = None,
        timeout: float | None = None,
    ) -> Callable[P, R]: ...
    @overload
    def step(
        self,
        function: Callable[P, R],
        pool: str | None = None,
        retries: int | None = None,
        timeout: float | None = None,
    ) -> Callable[P, R]: ...
    def step(
        self,
        function: Callable[..., Any],
        pool: str | None = None,
        retries: int | None = None,
        timeout: float | None = None,
    ) -> Callable[..., Any]:
        """`function` with its results journalled. With `pool`, a registered one runs there as its own step."""
        return self._calls.step(function, pool, retries, timeout, awaited=False)

    @overload
    def prompt(self, text: str, output: None = None, **options: Any) -> str: ...
    @overload
    def prompt(self, text: str, output: type[T], **options: Any) -> T: ...
    @overload
    def prompt(self, text: str, output: Shape, **options: Any) -> Any: ...
    def prompt(self, text: str, output: Any = None, **options: Any) -> Any:
        """One PromptTask, with its `options`. The text is never a template."""
        return self._calls.direct(lambda calls: calls.prompt(text, output, options))

    def run(
        self,
        task_or_structure: Task | Runnable[Result] | str,
        inputs: Mapping[str, Any] | None = None,
        args: Sequence[Any] = (),
    ) -> Result:
        """Run it inside this run, on its own pools."""
        result: Result = self._calls.direct(lambda calls: calls.run(task_or_structure, inputs, args))
        return result

    @overload
    def map(
        self,
        function_or_structure: Callable[[T], Awaited[R]] | PythonWorkflow[R],
        items: Iterable[T],
        concurrency: int | None = None,
        on_error: None = None,
        *,
        pool: str | None = None,
    ) -> list[R]: ...
    @overload
    def map(
        self,
        function_or_structure: Callable[[T], R],
        items: Iterable[T],
        concurrency: int | None = None,
        on_error: None = None,
        *,
        pool: str | None = None,
    ) -> list[R]: ...
    @overload
    def map(
        self,
        function_or_structure: Callable[..., Any] | Task | Structure,
        items: Iterable[Any],
        concurrency: int | None = None,
        on_error: Literal["fail", "collect"] | None = None,
        *,
        pool: str | None = None,
        max_failures: float | None = None,
    ) -> Any: ...
    def map(
        self,
        function_or_structure: Any,
        items: Iterable[Any],
        concurrency: int | None = None,
        on_error: str | None = None,
        *,
        pool: str | None = None,
        max_failures: float | None = None,
    ) -> Any:
        """A MapTask. A registered function, or a structure, gets each item as its first argument."""
        options = {"concurrency": concurrency, "on_error": on_error, "max_failures": max_failures}
        return self._calls.direct(lambda calls: calls.map(function_or_structure, items, pool, options))

    def sleep(self, seconds: float) -> None:
        self._calls.direct(lambda calls: calls.sleep(seconds))

    @overload
    def wait(self, name: str, schema: type[T], timeout: float | None = None) -> T: ...
    @overload
    def wait(self, name: str, schema: Shape | None = None, timeout: float | None = None) -> Any: ...
    def wait(self, name: str, schema: Any = None, timeout: float | None = None) -> Any:
        """The value of the next `run.signal(name, value)`, or TimeoutError."""
        return self._calls.direct(lambda calls: calls.wait(name, schema, timeout))

    def ask(self, prompt: str, timeout: float | None = None, *, to: Audience = "staff") -> str:
        """A person's answer, or TimeoutError."""
        return self._calls.direct(lambda calls: calls.ask(prompt, timeout, to))

    def first(self, **branches: Callable[[], Any]) -> tuple[str, Any]:
        """The name and the result of the first branch to end. The others get Cancelled at their open calls."""
        return self._calls.first(branches)

    def start(
        self,
        structure: Task | Runnable[Any] | str,
        inputs: Mapping[str, Any] | None = None,
        args: Sequence[Any] = (),
        *,
        lock: str | None = None,
    ) -> str:
        """The id of a run of its own, with this run's tenant, tags and budget. It is not waited for."""
        return self._calls.direct(lambda calls: calls.start(structure, inputs, args, lock))

    def restart(self, *args: Any, **inputs: Any) -> NoReturn:
        """The same run starts afresh with these inputs. It keeps its id, lock, spending and unread signals."""
        self._calls.direct(lambda calls: calls.restart(args, inputs))
        raise AssertionError("a restart has no outcome")

    def changed(self, name: str) -> bool:
        """True, but in a run that had passed a place with this `name` before the code had the change."""
        return self._calls.direct(lambda calls: calls.changed(name))

    def set_state(self, **state: Any) -> None:
        """Set these keys of what `run.state()` gives."""
        self._calls.set_state(state)


class AsyncContext(_Durable):
    """A Context for an `async def` function. Its calls are awaited, and may be gathered."""

    @overload
    def step(
        self,
        function: Callable[Concatenate["AsyncContext", P], Awaited[R]],
        pool: str | None = None,
        retries: int | None = None,
        timeout: float | None = None,
    ) -> Callable[P, Awaited[R]]: ...
    @overload
    def step(
        self,
        function: Callable[P, Awaited[R]],
        pool: str | None = None,
        retries: int | None = None,
        timeout: float | None = None,
    ) -> Callable[P, Awaited[R]]: ...
    @overload
    def step(
        self,
        function: Callable[Concatenate[Context, P], R],
        pool: str | None = None,
        retries: int | None = None,
        timeout: float | None = None,
    ) -> Callable[P, Awaited[R]]: ...
    @overload
    def step(
        self,
        function: Callable[P, R],
        pool: str | None = None,
        retries: int | None = None,
        timeout: float | None = None,
    ) -> Callable[P, Awaited[R]]: ...
    def step(
        self,
        function: Callable[..., Any],
        pool: str | None = None,
        retries: int | None = None,
        timeout: float | None = None,
    ) -> Callable[..., Any]:
        """As on Context. A function that is not async runs in a thread."""
        return self._calls.step(function, pool, retries, timeout, awaited=True)

    @overload
    async def prompt(self, text: str, output: None = None, **options: Any) -> str: ...
    @overload
    async def prompt(self, text: str, output: type[T], **options: Any) -> T: ...
    @overload
    async def prompt(self, text: str, output: Shape, **options: Any) -> Any: ...
    async def prompt(self, text: str, output: Any = None, **options: Any) -> Any:
        return await self._calls.awaited(lambda calls: calls.prompt(text, output, options))

    async def run(
        self,
        task_or_structure: Task | Runnable[Result] | str,
        inputs: Mapping[str, Any] | None = None,
        args: Sequence[Any] = (),
    ) -> Result:
        result: Result = await self._calls.awaited(lambda calls: calls.run(task_or_structure, inputs, args))
        return result

    @overload
    async def map(
        self,
        function_or_structure: Callable[[T], Awaited[R]] | PythonWorkflow[R],
        items: Iterable[T],
        concurrency: int | None = None,
        on_error: None = None,
        *,
        pool: str | None = None,
    ) -> list[R]: ...
    @overload
    async def map(
        self,
        function_or_structure: Callable[[T], R],
        items: Iterable[T],
        concurrency: int | None = None,
        on_error: None = None,
        *,
        pool: str | None = None,
    ) -> list[R]: ...
    @overload
    async def map(
        self,
        function_or_structure: Callable[..., Any] | Task | Structure,
        items: Iterable[Any],
        concurrency: int | None = None,
        on_error: Literal["fail", "collect"] | None = None,
        *,
        pool: str | None = None,
        max_failures: float | None = None,
    ) -> Any: ...
    async def map(
        self,
        function_or_structure: Any,
        items: Iterable[Any],
        concurrency: int | None = None,
        on_error: str | None = None,
        *,
        pool: str | None = None,
        max_failures: float | None = None,
    ) -> Any:
        options = {"concurrency": concurrency, "on_error": on_error, "max_failures": max_failures}
        return await self._calls.awaited(lambda calls: calls.map(function_or_structure, items, pool, options))

    async def sleep(self, seconds: float) -> None:
        await self._calls.awaited(lambda calls: calls.sleep(seconds))

    @overload
    async def wait(self, name: str, schema: type[T], timeout: float | None = None) -> T: ...
    @overload
    async def wait(self, name: str, schema: Shape | None = None, timeout: float | None = None) -> Any: ...
    async def wait(self, name: str, schema: Any = None, timeout: float | None = None) -> Any:
        return await self._calls.awaited(lambda calls: calls.wait(name, schema, timeout))

    async def ask(self, prompt: str, timeout: float | None = None, *, to: Audience = "staff") -> str:
        return await self._calls.awaited(lambda calls: calls.ask(prompt, timeout, to))

    async def first(self, **branches: Callable[[], Any] | Awaitable[Any]) -> tuple[str, Any]:
        """As on Context. A branch may also be an awaitable, and those that lose get asyncio's own cancel."""
        return await self._calls.first_async(branches)

    async def start(
        self,
        structure: Task | Runnable[Any] | str,
        inputs: Mapping[str, Any] | None = None,
        args: Sequence[Any] = (),
        *,
        lock: str | None = None,
    ) -> str:
        return await self._calls.awaited(lambda calls: calls.start(structure, inputs, args, lock))

    async def restart(self, *args: Any, **inputs: Any) -> NoReturn:
        await self._calls.awaited(lambda calls: calls.restart(args, inputs))
        raise AssertionError("a restart has no outcome")

    async def changed(self, name: str) -> bool:
        return await self._calls.awaited(lambda calls: calls.changed(name))

    async def set_state(self, **state: Any) -> None:
        self._calls.set_state(state)
