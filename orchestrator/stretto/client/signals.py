"""Sending a signal to a run: what can be checked at once is, so that the sender hears of a mistake."""

import secrets
from typing import Any

import msgspec

from stretto import limits
from stretto.client.options import checked_key
from stretto.definitions.signals import misfit
from stretto.definitions.waiting import SignalTask, signal_name
from stretto.errors import SignalRefused
from stretto.graph.compile import Graph
from stretto.ledger.runs.waits import signal_mark
from stretto.ledger.schema.rows import Marked
from stretto.services import Services
from stretto_drivers.errors import StrettoError, suggest

Schemas = list[dict[str, Any] | None]


def send_signal(
    services: Services, run_id: str, graph: Graph, name: str, value: Any, key: str | None
) -> None:
    try:
        name, key = signal_name(name), checked_key(key) or secrets.token_hex(12)
    except StrettoError as error:
        raise SignalRefused(str(error)) from None
    ledger, value = services.ledger, _as_json(value)
    if ledger.runs.data(run_id, [signal_mark(name, key)])[0] == b"":  # it has come, and been taken
        return
    awaited = _listeners_schema(services, run_id, name)
    problems = [misfit(value, schema) for schema in awaited or _schemas(graph, name)]
    if all(problems):
        raise SignalRefused(f'the signal "{name}" does not fit its schema: {problems[0]}. It was not kept.')
    private = any(node.task.private for node in graph.walk())  # it is not known which task will take it
    data = Marked([value]).dump(services.codec, run_id)
    if not awaited:  # one that is awaited helps a run to end
        ledger.load.admit(len(data))
    reply = ledger.waits.signal(run_id, name, key, data, private)
    if reply.outcome == "ended":
        status = ledger.runs.status(run_id)
        fix = "" if status == "succeeded" else " Resume it, and send the signal again."
        raise SignalRefused(f"run {run_id} has ended ({status}), and takes no signal.{fix}")
    if reply.outcome == "full":
        raise SignalRefused(
            f"run {run_id} already holds {limits.MAX_UNREAD_SIGNALS:,} signals that no step has taken. "
            "Send this one again later."
        )
    if reply.ready:
        services.dispatcher.send(reply.ready)


def _as_json(value: Any) -> Any:
    def dump_model(model: Any) -> Any:
        if not hasattr(model, "model_dump"):
            raise TypeError(f"it holds a {type(model).__name__}")
        return model.model_dump(mode="json", by_alias=True)

    try:
        text = msgspec.json.encode(value, enc_hook=dump_model)
    except (TypeError, UnicodeEncodeError, RecursionError) as error:
        raise SignalRefused(
            f"a signal's value is JSON data: {error}. Send text, numbers, lists or dicts."
        ) from None
    if len(text) > limits.MAX_SIGNAL_BYTES:
        raise SignalRefused(
            f"the signal has {len(text):,} bytes, and the limit is {limits.MAX_SIGNAL_BYTES:,}. "
            "Store the content with client.memory.store(), and send its namespace."
        )
    return msgspec.json.decode(text)


def _listeners_schema(services: Services, run_id: str, name: str) -> Schemas:
    """That of the step which waits for this signal now, if one does."""
    path = services.ledger.waits.listener(run_id, name)
    rows = services.ledger.runs.steps(run_id, [path]).values() if path else ()
    waits = [each for row in rows for each in row.awaits if each.kind == "signal" and each.name == name]
    return [msgspec.json.decode(wait.schema or "null") for wait in waits[:1]]


def _schemas(graph: Graph, name: str) -> Schemas:
    """Those of the tasks that may take this signal later. None stands for any value."""
    tasks = [node.task for node in graph.walk()]
    waiting = [task for task in tasks if isinstance(task, SignalTask)]
    if named := [task.schema for task in waiting if task.fixed_name == name]:
        return named
    # A function or a plug-in may wait for any name, and with any schema.
    parts = [part for task in tasks for part in (task, *task.own_tools())]
    if any(any(part.functions()) or not type(part).__module__.startswith("stretto.") for part in parts):
        return [None]
    if unnamed := [task.schema for task in waiting if task.fixed_name is None]:
        return unnamed
    known = sorted({str(task.fixed_name) for task in waiting})
    raise SignalRefused(
        f'no task of this run waits for a signal "{name}".{suggest(name, known)} '
        + (f"Its signals are: {', '.join(known)}." if known else "Add a SignalTask to its structure.")
    )
