"""Anthropic's Message Batches API."""

import contextlib
import datetime
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote, urlencode

import msgspec

from stretto_drivers.abort import Abort
from stretto_drivers.batch.base import CLOCK_SLACK, Ending, Outcome, Undecided, expired, withdrawn
from stretto_drivers.clients.http import HttpClient
from stretto_drivers.errors import NotServed, StrettoError

_PATH = "/v1/messages/batches"


class _Batch(msgspec.Struct):
    id: str
    processing_status: str
    created_at: datetime.datetime
    request_counts: dict[str, int]


class _Page(msgspec.Struct):
    data: list[_Batch]
    has_more: bool = False


class _Result(msgspec.Struct):
    type: str
    message: dict[str, Any] | None = None
    error: Any = None


class _Line(msgspec.Struct):
    custom_id: str
    result: _Result


class AnthropicBatches:
    max_requests = 100_000
    max_bytes = 240_000_000  # the limit is 256 MB, and a request adds under 100 bytes to its body

    def __init__(self, client: HttpClient) -> None:
        self._client = client

    def create(self, name: str, path: str, bodies: Mapping[str, bytes]) -> str:
        requests = [{"custom_id": id, "params": msgspec.Raw(body)} for id, body in bodies.items()]
        return self._client.post(_PATH, {"requests": requests}, _Batch, Abort()).id

    def find(self, name: str, ids: Collection[str], since: float, others: Collection[str]) -> str | None:
        """A batch here carries no name. One of the right size shows whose it is only in its results."""
        candidates = [
            batch
            for batch in self._created_since(since - CLOCK_SLACK)
            if batch.id not in others and sum(batch.request_counts.values()) == len(ids)
        ]
        for batch in candidates:
            if batch.processing_status == "ended":
                with contextlib.closing(self._outcomes(batch.id)) as outcomes:
                    if (first := next(outcomes, None)) and first.id in ids:
                        return batch.id
        if any(batch.processing_status != "ended" for batch in candidates):
            raise Undecided(f"a batch for {self._client.who} may be the one that was being created.")
        return None

    def _created_since(self, since: float) -> Iterator[_Batch]:
        query: dict[str, Any] = {"limit": 100}
        while True:
            page = self._client.get(f"{_PATH}?{urlencode(query)}", _Page, Abort())
            recent = [batch for batch in page.data if batch.created_at.timestamp() >= since]  # newest first
            yield from recent
            if not (page.has_more and recent) or len(recent) < len(page.data):
                return
            query["after_id"] = recent[-1].id

    def poll(self, batch_id: str, ids: Sequence[str]) -> Ending | None:
        if self._client.get(_path(batch_id), _Batch, Abort()).processing_status != "ended":
            return None
        rest = NotServed(f"the batch service of {self._client.who} left the request out.")
        return Ending(self._outcomes(batch_id), rest)

    def _outcomes(self, batch_id: str) -> Generator[Outcome]:
        """From the alias's own address: the batch's `results_url` would lead past a proxy."""
        for line in self._client.lines(f"{_path(batch_id)}/results", _Line, Abort()):
            yield Outcome(line.custom_id, self._result(line.result))

    def _result(self, result: _Result) -> dict[str, Any] | StrettoError:
        if result.type == "succeeded" and result.message:
            return result.message
        if result.type == "expired":
            return expired(self._client.who)
        return withdrawn(self._client.who) if result.type == "canceled" else self._client.error(result.error)

    def cancel(self, batch_id: str) -> None:
        self._client.send("POST", f"{_path(batch_id)}/cancel", None, Abort())

    def discard(self, batch_id: str) -> None:
        self._client.send("DELETE", _path(batch_id), None, Abort())


def _path(batch_id: str) -> str:
    return f"{_PATH}/{quote(batch_id, safe='')}"
