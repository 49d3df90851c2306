"""What workers say about themselves. It holds no secret."""

from collections.abc import Iterable

import msgspec

from stretto.graph.calls import Keywords, Signature
from stretto_drivers.errors import suggest
from stretto_drivers.model import ModelConfig
from stretto_drivers.prices import prices_of


class Alias(msgspec.Struct, frozen=True, omit_defaults=True):
    provider: str
    model: str
    trusted: bool = False
    fallback: str | None = None
    prices: dict[str, float] = {}

    @classmethod
    def of(cls, model: ModelConfig) -> "Alias":
        prices = msgspec.to_builtins(prices_of(model))
        return cls(model.provider, model.model, model.trusted, model.fallback, prices)


class WorkerInfo(msgspec.Struct, frozen=True):
    """What one worker can run."""

    name: str
    pools: list[str]
    concurrency: int
    aliases: dict[str, Alias]
    functions: list[str]
    structures: dict[str, str]  # registered name to the digest of its definition
    version: str = ""  # a digest of its functions, aliases and types
    retention: float = 0
    keywords: dict[str, Keywords] = {}  # by function
    signatures: dict[str, Signature] = {}  # of the registered workflows in plain Python, by function


class Catalogue:
    """What each pool can do, as far as its live workers tell."""

    def __init__(self, workers: Iterable[WorkerInfo] = ()) -> None:
        self.workers = list(workers)
        self.retention = max((info.retention for info in self.workers), default=0)
        self.structures = {name: digest for info in self.workers for name, digest in info.structures.items()}
        self.aliases: dict[str, dict[str, Alias]] = {}
        self.functions: dict[str, set[str]] = {}
        for info in self.workers:
            for pool in info.pools:
                self.aliases.setdefault(pool, {}).update(info.aliases)
                self.functions.setdefault(pool, set()).update(info.functions)

    def keywords(self, pool: str, function: str) -> list[Keywords]:
        return [
            info.keywords[function]
            for info in self.workers
            if pool in info.pools and function in info.keywords
        ]

    def signatures(self, function: str) -> list[Signature]:
        return [info.signatures[function] for info in self.workers if function in info.signatures]

    def serves(self, pool: str) -> bool:
        return pool in self.functions


def unknown_alias(name: str, known: Iterable[str]) -> str:
    return (
        f'no model has the alias "{name}".{suggest(name, known)} Add a [models.{name}] table to stretto.toml.'
    )
