"""Which steps this worker can run. It declines the others before it claims them, so they lose no attempt."""

import functools
import hashlib
import re
import threading
from collections.abc import Collection, Iterator
from importlib import metadata

import cachetools
import msgspec

from stretto.definitions import functions
from stretto.definitions.base import Structure, Task, Tool, types_of
from stretto.definitions.definition import Definition, hints
from stretto.definitions.digests import code_digest
from stretto.definitions.signatures import parameters_of
from stretto.errors import DefinitionError, RunNotFound
from stretto.graph import paths
from stretto.graph.compile import Graph, Node
from stretto.services import Services
from stretto.transport.dispatch import StepMessage
from stretto_workers.step.registry import executor_of


class Abilities:
    def __init__(self, services: Services, aliases: Collection[str]) -> None:
        self._services = services
        self._aliases = aliases
        self._lacking = functools.lru_cache(4096)(self._lacks)
        self._root = cachetools.cached(cachetools.LRUCache[object, str](4096), lock=threading.Lock())(
            lambda run_id: services.ledger.runs.meta(run_id)["graph"]
        )
        types = [
            (tag, _executable(kind), re.sub(r" at 0x\w+", "", repr(hints(kind))))
            for base in (Task, Tool, Structure)
            for tag, kind in types_of(base).items()
        ]
        # A function that has a Context must fit the journals of the runs that are under way.
        code = [
            (name, parameters_of(function).context and code_digest(functions.registered.get(name)))
            for name, function in sorted(functions.registered.items())
        ]
        known = metadata.version("stretto"), code, sorted(aliases), sorted(types)
        # Workers of one version decline the same steps.
        self.version = hashlib.sha256(repr(known).encode()).hexdigest()[:10]

    def accept(self, message: StepMessage) -> tuple[StepMessage, Graph] | None:
        """The part of the message that this worker can run, if any. It hands on the rest."""
        ledger = self._services.ledger
        try:
            graph = ledger.runs.graph(message.run, message.graph)
            nested = paths.split(message.steps[0])[0] != ""  # so it may read the names around it
            unread = graph.unread or (
                nested and ledger.runs.graph(message.run, self._root(message.run)).unread
            )
        except (RunNotFound, DefinitionError) as error:
            cause = "its definition is missing" if isinstance(error, RunNotFound) else str(error)
            self._services.dispatcher.send(
                ledger.moves.abandon(message.run, message.steps[0], message.graph, cause)
            )
            return None
        whole = unread and f"a version that can read its definition ({'; '.join(unread[:3])})"
        lacks = {
            path: lacking
            for path in message.steps
            if (lacking := whole or self._lacking(graph.nodes[paths.split(path)[1]]))
        }
        if not lacks:
            return message, graph
        reply = ledger.roster.side_queues.decline(message.run, message.epoch, lacks, self.version, not whole)
        self._services.dispatcher.send(reply.ready)
        steps = []
        for path in message.steps:
            if path not in lacks or path in reply.kept:
                steps.append(path)
            elif not message.independent:  # the ledger publishes the rest of a line when its time comes
                break
        return (msgspec.structs.replace(message, steps=steps, continuation=None), graph) if steps else None

    def _lacks(self, node: Node) -> str:
        return " and ".join(dict.fromkeys(self._missing(node)))

    def _missing(self, node: Node) -> Iterator[str]:
        for definition in (node.task, *node.task.own_tools()):
            if not _executable(type(definition)):
                yield f'an executor for the type "{definition.__struct_config__.tag}"'
            if getattr(definition, "pool", None) in (None, node.pool):  # or its calls are steps of their own
                yield from (
                    f'the function "{name}"' for name in definition.functions() if not functions.known(name)
                )
                yield from (
                    f'the alias "{name}"' for _, name in definition.aliases() if name not in self._aliases
                )


def _executable(kind: type[Definition]) -> bool:
    if kind.__module__.startswith("stretto.") or issubclass(kind, Structure):
        return True  # without importing its executor
    try:
        executor_of(kind)
    except DefinitionError:
        return False
    return True
