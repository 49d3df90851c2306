"""`Client` and `Run` for asyncio. Short calls run the plain code in a few threads; waiting takes none."""

import asyncio
import copy
import os
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, Unpack, cast

from stretto.budgets import Budget
from stretto.client.async_tenants import AsyncTenants
from stretto.client.blockers import Blocker, Told, event_of
from stretto.client.client import Client, ConfigSource, Frame
from stretto.client.events import FINAL, Event, decode_event
from stretto.client.experiments import Changes, ExperimentOptions, Versions
from stretto.client.filters import Time
from stretto.client.maps import LOOK_EVERY, Progress, Results
from stretto.client.options import RunOptions
from stretto.client.records import Question, TaskRecord
from stretto.client.run import ENDED, Run, deadline_of, log, position_of
from stretto.client.usage import Receipt, Usage
from stretto.client.watch import Signals, Streams, closed
from stretto.definitions.base import Result, Runnable
from stretto.errors import RunTimeout
from stretto.experiments.report import Report
from stretto.experiments.scores import ScoreFilter
from stretto.ledger.catalog.decisions import Decision
from stretto.ledger.catalog.scores import Score
from stretto.ledger.runs.reads import Entry
from stretto.ledger.schema.turns import Turn
from stretto.views.transcripts import TranscriptEntry
from stretto_memory.artifacts import Artifact

if TYPE_CHECKING:
    from stretto.client.async_collections import AsyncCollection
    from stretto.client.memory import Memory

T = TypeVar("T")

THREADS = 8


def _id_of(run: "AsyncRun | Run | str") -> str:
    return run if isinstance(run, str) else run.id


class AsyncClient:
    """Talks to a running cluster, from one event loop at a time."""

    def __init__(self, config: ConfigSource = None) -> None:
        self._adopt(Client(config))

    @classmethod
    def local(cls, config: ConfigSource = None, *, inline: bool | None = None) -> Self:
        """As `Client.local`. It blocks for the moment that Redis takes to start."""
        client = cls.__new__(cls)
        client._adopt(Client.local(config, inline=inline))
        return client

    def _adopt(self, client: Client) -> None:
        self._client = client
        self._threads = ThreadPoolExecutor(THREADS, "stretto-client")
        self._signals = Signals(client._services.ledger.news)
        self._streams = Streams(client._services.ledger.news)
        self._root = self  # which owns the threads; a tenant's client shares them
        self._closed = False
        self.tenants = AsyncTenants(client.tenants, self._call)
        self.memory = AsyncMemory(self)
        self.conversations = AsyncConversations(self)

    async def submit(
        self,
        structure: Runnable[Result] | str,
        inputs: Mapping[str, Any] | None = None,
        args: Sequence[Any] = (),
        key: str | None = None,
        budget: Budget | None = None,
        reuse: "str | Run | AsyncRun | None" = None,
        **options: Unpack[RunOptions],
    ) -> "AsyncRun[Result]":
        earlier = reuse.id if isinstance(reuse, AsyncRun) else reuse
        run = await self._call(self._client.submit, structure, inputs, args, key, budget, earlier, **options)
        return AsyncRun(self, run)

    async def run(
        self,
        structure: Runnable[Result] | str,
        inputs: Mapping[str, Any] | None = None,
        args: Sequence[Any] = (),
        key: str | None = None,
        budget: Budget | None = None,
        reuse: "str | Run | AsyncRun | None" = None,
        timeout: float | None = None,
        **options: Unpack[RunOptions],
    ) -> Result:
        """Submit, and wait for the result."""
        run = await self.submit(structure, inputs, args, key, budget, reuse, **options)
        return await run.result(timeout)

    async def map(
        self,
        structure: Runnable[Any] | str,
        frame: Frame,
        inputs: Mapping[str, Any] | None = None,
        *,
        files: Sequence[str] = (),
        concurrency: int | None = None,
        max_failures: float | None = None,
        key: str | None = None,
        budget: Budget | None = None,
        reuse: "str | Run | AsyncRun | None" = None,
        timeout: float | None = None,
        **options: Unpack[RunOptions],
    ) -> Frame:
        job = await self._call(self._client._frame_job, structure, frame, inputs, files)
        run = await self.submit(*job.submission(concurrency, max_failures), (), key, budget, reuse, **options)
        await run.result(timeout)
        return cast(Frame, await self._call(job.filled, run._run))

    async def get(
        self, run_id: str | None = None, *, key: str | None = None, tenant: str | None = None
    ) -> "AsyncRun":
        return AsyncRun(self, await self._call(self._client.get, run_id, key=key, tenant=tenant))

    async def runs(
        self,
        limit: int | None = None,
        *,
        name: str | None = None,
        status: str | None = None,
        tags: Mapping[str, str] | None = None,
        tenant: str | None = None,
        before: str | Time | None = None,
        since: Time | None = None,
        scores: ScoreFilter | None = None,
    ) -> list["AsyncRun"]:
        found = await self._call(
            self._client.runs,
            limit,
            name=name,
            status=status,
            tags=tags,
            tenant=tenant,
            before=before,
            since=since,
            scores=scores,
        )
        return [AsyncRun(self, run) for run in found]

    async def fork(self, run: "AsyncRun | Run | str", **changes: Unpack[Changes]) -> "AsyncRun":
        return AsyncRun(self, await self._call(self._client.fork, _id_of(run), **changes))

    async def evaluate(
        self,
        versions: Versions,
        rows: Any,
        *,
        expected: str | None = None,
        repeats: int = 1,
        **options: Unpack[ExperimentOptions],
    ) -> Report:
        options["tenant"] = self._client._whose(options.get("tenant"))
        start = self._client._experiments.evaluate
        return await self.report(await self._call(start, versions, rows, expected, repeats, options))

    async def backtest(
        self,
        new: Runnable | str,
        runs: Iterable["AsyncRun | Run | str"],
        **options: Unpack[ExperimentOptions],
    ) -> Report:
        options["tenant"] = self._client._whose(options.get("tenant"))
        start = self._client._experiments.backtest
        return await self.report(await self._call(start, new, list(map(_id_of, runs)), options))

    async def experiments(self, limit: int | None = None) -> list["AsyncRun"]:
        return [AsyncRun(self, run) for run in await self._call(self._client.experiments, limit)]

    async def report(self, experiment: "AsyncRun | Run | str", timeout: float | None = None) -> Report:
        run = await self.get(_id_of(experiment))
        await run.result(timeout)
        return await self._call(self._client.report, run.id)

    async def decisions(
        self,
        *,
        tenant: str | None = None,
        tags: Mapping[str, str] | None = None,
        since: Time | None = None,
        limit: int | None = None,
    ) -> list[Decision]:
        return await self._call(self._client.decisions, tenant=tenant, tags=tags, since=since, limit=limit)

    async def erase(self, *, tags: Mapping[str, str], tenant: str | None = None) -> dict[str, int]:
        return await self._call(self._client.erase, tags=tags, tenant=tenant)

    def tenant(self, tenant: str) -> Self:
        """As `Client.tenant`."""
        view = copy.copy(self)
        view._client = self._client.tenant(tenant)
        view.memory, view.conversations = AsyncMemory(view), AsyncConversations(view)
        return view

    async def close(self) -> None:
        """Whoever still waits gets a ClusterError."""
        if self._root is not self:
            return
        self._closed = True
        try:
            await asyncio.gather(self._signals.close(), self._streams.close())
        finally:
            await asyncio.to_thread(self._stop)

    def _stop(self) -> None:
        self._threads.shutdown()
        self._client.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _call(self, function: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
        def call() -> T:
            if self._root._closed:  # it was still queued
                raise closed()
            return function(*arguments, **keywords)

        return call() if self._root._closed else await asyncio.wrap_future(self._threads.submit(call))


class AsyncRun(Generic[Result]):
    """Each method does what `Run`'s does. To cancel a task that awaits one leaves the run going."""

    def __init__(self, client: AsyncClient, run: Run[Result]) -> None:
        self.id = run.id
        self._client = client
        self._call = client._call
        self._run = run
        self._runs = run._services.ledger.runs

    def __repr__(self) -> str:
        return f"AsyncRun({self.id!r})"

    async def result(self, timeout: float | None = None) -> Result:
        deadline = deadline_of(timeout)
        signals, told = self._client._signals, Told()
        with signals.waiter(self.id) as waiter:
            while (status := await self._call(self._signal)) not in ENDED:
                if (left := deadline - time.monotonic()) <= 0:
                    causes = "".join(f" {blocker.message}" for blocker in await self.blockers())
                    still = f"still {await self.status()} after {timeout:g} s"
                    raise RunTimeout(f"run {self.id} is {still}, and goes on.{causes}")
                if not await signals.wait(waiter, left) and time.monotonic() < deadline:
                    for blocker in told.news(await self.blockers()):
                        log.warning("run %s: %s", self.id, blocker.message)
        return await self._call(self._run._outcome, status)

    async def events(self, after: str | None = None) -> AsyncIterator[Event]:
        streams, told = self._client._streams, Told()
        position, ended = position_of(after), after is not None and await self.status() in ENDED
        entries: list[Entry] | None = None
        while True:
            entries = entries or await self._call(self._runs.events, self.id, position)
            for entry in entries:
                position, event = entry.id, decode_event(entry)
                ended = event.type in FINAL
                yield event
            if ended and not entries:  # a resumed run has a final event in its past
                return
            entries = [] if ended else await streams.next(self.id, position)
            if entries is None:
                for blocker in told.news(await self.blockers()):
                    yield event_of(blocker)

    def _signal(self) -> str | None:
        signal = self._runs.latest_signal(self.id)
        return signal and signal[1]

    async def blockers(self) -> list[Blocker]:
        return await self._call(self._run.blockers)

    async def name(self) -> str:
        return await self._call(lambda: self._run.name)

    async def created(self) -> float:
        return await self._call(lambda: self._run.created)

    async def tags(self) -> dict[str, str]:
        return await self._call(lambda: self._run.tags)

    async def tenant(self) -> str | None:
        return await self._call(lambda: self._run.tenant)

    async def lock(self) -> str | None:
        return await self._call(lambda: self._run.lock)

    async def priority(self) -> int:
        return await self._call(lambda: self._run.priority)

    async def inputs(self) -> dict[str, Any]:
        return await self._call(lambda: self._run.inputs)

    async def args(self) -> list[Any]:
        return await self._call(lambda: self._run.args)

    async def score(self, name: str, value: float, *, by: str | None = None) -> None:
        await self._call(self._run.score, name, value, by=by)

    async def scores(self) -> list[Score]:
        return await self._call(self._run.scores)

    async def export(self, path: str | os.PathLike[str], *, private: bool = False) -> None:
        await self._call(self._run.export, path, private=private)

    async def status(self) -> str:
        return await self._call(self._run.status)

    async def outputs(self) -> dict[str, Any]:
        return await self._call(self._run.outputs)

    async def tasks(self) -> dict[str, TaskRecord]:
        return await self._call(self._run.tasks)

    async def progress(self, task: str) -> Progress:
        return await self._call(self._run.progress, task)

    async def results(self, task: str) -> AsyncIterator[tuple[int, Any]]:
        results = await self._call(lambda: Results(self._run._services, self.id, self._run._graph, task))
        while (page := await self._call(results.take)) is not None:
            for result in page:
                yield result
            await asyncio.sleep(0 if page else LOOK_EVERY)

    async def failures(self) -> list[TaskRecord]:
        return await self._call(self._run.failures)

    async def history(self) -> list[tuple[TaskRecord, Any]]:
        return await self._call(self._run.history)

    async def usage(self, model: str | None = None) -> Usage:
        return await self._call(self._run.usage, model)

    async def transcript(self, path: str) -> list[TranscriptEntry]:
        return await self._call(self._run.transcript, path)

    async def receipts(self) -> list[Receipt]:
        return await self._call(self._run.receipts)

    async def questions(self) -> list[Question]:
        return await self._call(self._run.questions)

    async def answer(self, question_id: str, text: str, *, by: str | None = None) -> None:
        await self._call(self._run.answer, question_id, text, by=by)

    async def approve(self, question_id: str, *, by: str | None = None) -> None:
        await self._call(self._run.approve, question_id, by=by)

    async def reject(self, question_id: str, reason: str = "", *, by: str | None = None) -> None:
        await self._call(self._run.reject, question_id, reason, by=by)

    async def workspace(self, *, task: str | None = None) -> dict[str, Artifact]:
        return await self._call(self._run.workspace, task=task)

    async def send(self, text: str, *, task: str | None = None, key: str | None = None) -> None:
        await self._call(self._run.send, text, task=task, key=key)

    async def signal(self, name: str, value: Any = None, key: str | None = None) -> None:
        await self._call(self._run.signal, name, value, key)

    async def state(self) -> dict[str, Any]:
        return await self._call(self._run.state)

    async def cancel(self, *, force: bool = False, by: str | None = None) -> None:
        await self._call(self._run.cancel, force=force, by=by)

    async def delete(self) -> None:
        await self._call(self._run.delete)

    async def resume(
        self,
        budget: Budget | None = None,
        *,
        timeout: float | None = None,
        force: bool = False,
        by: str | None = None,
    ) -> Self:
        await self._call(lambda: self._run.resume(budget, timeout=timeout, force=force, by=by))
        return self


class AsyncConversations:
    """`client.conversations`, with the same methods."""

    def __init__(self, client: AsyncClient) -> None:
        self._conversations = client._client.conversations
        self._call = client._call

    async def load(self, conversation: str, last: int | None = None) -> list[Turn]:
        return await self._call(self._conversations.load, conversation, last)

    async def delete(self, conversation: str) -> None:
        await self._call(self._conversations.delete, conversation)

    async def list(self) -> list[str]:
        return await self._call(self._conversations.list)


class AsyncMemory:
    """`client.memory`, with the same methods."""

    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._call = client._call

    @property
    def _memory(self) -> "Memory":
        return self._client._client.memory

    async def store(
        self, namespace: str, value: Any, private: bool = False, *, tags: Mapping[str, str] | None = None
    ) -> Artifact:
        return await self._call(lambda: self._memory.store(namespace, value, private, tags=tags))

    async def load(self, namespace: str | Artifact) -> Any:
        return await self._call(lambda: self._memory.load(namespace))

    async def delete(self, namespace: str) -> None:
        await self._call(lambda: self._memory.delete(namespace))

    def collection(self, name: str, *, model: str = "embedding") -> "AsyncCollection":
        from stretto.client.async_collections import AsyncCollection

        collection = self._memory.collection(name, model=model)
        return AsyncCollection(collection, self._call, lambda run: AsyncRun(self._client, run).result())

    async def collections(self) -> list[str]:
        return await self._call(lambda: self._memory.collections())

    async def search(
        self,
        namespace: str | Artifact,
        text: str | None = None,
        vector: Sequence[float] | None = None,
        limit: int = 5,
        model: str = "embedding",
        *,
        where: Mapping[str, Any] | None = None,
        rerank: str | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> list[dict[str, Any]]:
        run = await self._call(
            lambda: self._memory._start_search(namespace, text, vector, limit, model, where, rerank, tags)
        )
        hits: list[dict[str, Any]] = await AsyncRun(self._client, run).result()
        return hits
