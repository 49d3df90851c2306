"""What a step may ask of its models and its memory. The runtime hands it the real ones."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from stretto.definitions.retrieval import IndexTask
from stretto_drivers.chat.base import ChatReply, ChatRequest
from stretto_drivers.model import Kind, Metered, ModelConfig
from stretto_memory.artifacts import Artifact

T = TypeVar("T")


class TextSink(Protocol):
    """Takes the text of one reply, piece by piece."""

    def __call__(self, text: str) -> None: ...

    def restart(self) -> None:
        """The gate is asking again, of a fallback or with more room."""

    def take(self) -> dict[str, Any] | None:
        """The data of the next "token" event, if text is waiting."""


class Models(Protocol):
    """Every call is journalled, and passes the privacy check, the budget and the alias's limits."""

    def config(self, alias: str) -> ModelConfig: ...

    def driver(self, kind: Kind, alias: str) -> Any:
        """To read what a driver can do. Calls go through `call` or `chat`."""

    def call(
        self,
        kind: Kind,
        alias: str,
        invoke: Callable[[Any], T],
        *,
        worst: Metered,
        key: str | None,
        reply: type[T],
        artifacts: Sequence[Artifact] = (),
    ) -> T:
        """Make one call, `invoke(driver)`, whose reply is a struct with `used`.

        `worst` is the most that it can use, and `artifacts` are those whose content it sends. With a `key`
        from `fingerprint`, the reply is journalled.
        """

    def chat(
        self,
        alias: str,
        request: ChatRequest,
        *,
        on_text: TextSink | None = None,
        artifacts: Sequence[Artifact] = (),
    ) -> ChatReply: ...


class Memory(Protocol):
    """Whatever reads content here marks the step private if the content is."""

    def keep(self, value: Any, name: str | None = None) -> Artifact:
        """Put any value off prompt, for as long as the run is kept. A client finds it by namespace."""

    def resolve(self, namespace: str | Artifact) -> Artifact:
        """The handle that a model means, if the step was given it. Otherwise `NotInMemory`."""

    def resolve_filtered(self, namespace: str, where: Mapping[str, Any]) -> tuple[Artifact, dict[str, Any]]:
        """The same for a search, with `where` narrowed to the filter under which the step has a collection."""

    def search(
        self,
        sources: Any,
        query: str | Sequence[float],
        limit: int | None = None,
        top_pct: float = 0.1,
        model: str = "embedding",
        params: Mapping[str, Any] | None = None,
        where: Mapping[str, Any] | None = None,
        rerank: str | None = None,
    ) -> list[dict[str, Any]]:
        """The nearest chunks, best first, as {"text", "score", "source", "position"}.

        `sources` is a handle, text, a name in the definition's own `sources`, or a list or dict of them. Pass a
        model's word for a namespace through `resolve` first.
        """

    def index(self, task: IndexTask) -> dict[str, Any]:
        """Change a collection."""

    def for_functions(self) -> Any:
        """What a registered function gets as `Context.memory`."""
