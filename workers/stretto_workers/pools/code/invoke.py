"""Calling a registered function in this process. Warm processes import this, so it imports little."""

import contextvars
import inspect
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any

from stretto.definitions import functions, signatures
from stretto.durable.protocol import Host
from stretto.files.results import with_artifacts
from stretto_drivers.abort import Abort


def invoke(
    name: str,
    positional: Sequence[Any],
    named: Mapping[str, Any],
    about: Callable[[], Mapping[str, Any]],
    host: Host,
    abort: Abort | None = None,
    typed: bool = False,
) -> tuple[Any, str | None]:
    """The function's result, and the `next_task` that it set. `typed` arguments are not converted again.

    `about` gives the fields of a Context, and `host` carries out its calls. The function finds no context
    variable set, and leaves none behind for the thread's next one.
    """
    function = functions.find(name)
    kind = signatures.parameters_of(function).context_class
    context = None
    if kind:
        from stretto.durable.session import Session  # asyncio is slow to import

        context = kind(**about(), _session=Session(host, function))
    if not typed:
        leading, rest = signatures.by_name(function, positional)
        converted = signatures.from_values(function, {**leading, **named})
        positional, named = [*map(converted.pop, leading), *rest], converted
    args, kwargs = signatures.bind(name, function, positional, named, lambda: context)

    def call() -> Any:
        try:
            return function(*args, **kwargs)
        except TypeError:
            signatures.check_arguments(name, function, args, kwargs)
            raise

    def run() -> tuple[Any, str | None]:
        if context is None:
            return with_artifacts(finished(call(), abort), host.keep_file), None
        with context._session.executing(context._calls.timer) as session:
            result = call()
            result = finished(session.as_main(result) if inspect.iscoroutine(result) else result, abort)
        return with_artifacts(result, host.keep_file), context.next_task

    return contextvars.Context().run(run)


def finished(result: Any, abort: Abort | None = None) -> Any:
    """What a call gave, once it has been awaited. A generator gives a list."""
    if inspect.isawaitable(result) or inspect.isasyncgen(result):
        from stretto_workers.pools.code.loop import run_on_loop  # asyncio is slow to import

        result = run_on_loop(_collect(result) if inspect.isasyncgen(result) else result, abort)
    return list(result) if inspect.isgenerator(result) else result


async def _collect(items: AsyncIterator[Any]) -> list[Any]:
    return [item async for item in items]
