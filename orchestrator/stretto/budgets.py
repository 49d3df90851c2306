"""What a run may spend, and the prices that a budget in dollars needs."""

import math
from collections.abc import Iterator, Mapping

import msgspec

from stretto.errors import DefinitionError
from stretto.graph.catalogue import Alias, Catalogue
from stretto.graph.compile import Graph
from stretto_drivers.model import Kind

_BY_TOKEN = ("input_price", "output_price")
# Any one of a kind's sets of prices will do.
_PRICES: dict[Kind, list[tuple[str, ...]]] = {
    "chat": [_BY_TOKEN],
    "image": [("price_per_image",), _BY_TOKEN],
    "speech": [("price_per_character",)],
    "transcription": [("price_per_minute",), _BY_TOKEN],
}


class Budget(msgspec.Struct, frozen=True):
    """A hard cap on a run. `tokens` counts input and output together."""

    tokens: int | None = None
    dollars: float | None = None

    def __post_init__(self) -> None:
        if self.tokens is not None and not (_is_amount(self.tokens) and self.tokens == int(self.tokens)):
            raise DefinitionError(f"a budget's `tokens` is a whole number, 0 or more, not {self.tokens!r}.")
        if self.dollars is not None and not _is_amount(self.dollars):
            raise DefinitionError(f"a budget's `dollars` is a number, 0 or more, not {self.dollars!r}.")


def _is_amount(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf


def budget_meta(budget: Budget | None) -> dict[str, str]:
    """A budget as fields of the run's record. An empty one lifts an earlier cap."""
    if budget is None:
        return {}
    if not isinstance(budget, Budget):
        raise DefinitionError(f"`budget` is a Budget(tokens=..., dollars=...), not {budget!r}.")
    return {
        "budget_tokens": "" if budget.tokens is None else str(int(budget.tokens)),
        "budget_dollars": "" if budget.dollars is None else str(float(budget.dollars)),
    }


def budget_of(meta: Mapping[str, str]) -> Budget | None:
    tokens, dollars = meta.get("budget_tokens"), meta.get("budget_dollars")
    if not (tokens or dollars):
        return None
    return Budget(int(tokens) if tokens else None, float(dollars) if dollars else None)


def missing_price(kind: Kind, alias: Alias) -> str | None:
    """The settings without which the alias's calls of this kind have no known cost."""
    ways = _PRICES.get(kind, [("input_price",)])
    priced = any(alias.prices.keys() >= set(way) for way in ways)
    return None if priced else " and ".join(ways[0])


def unpriced(alias: str, settings: str) -> str:
    return (
        f'the budget is in dollars, and model "{alias}" has no price. '
        f"Set {settings} in [models.{alias}] (0 if it is free), or give the budget in tokens."
    )


def unpriced_term(alias: str, term: str) -> str:
    return (
        f'the budget is in dollars, and what {term} costs on model "{alias}" is not known. Leave it out, '
        "put it in the `params` of an alias whose input_price and output_price cover it, "
        "or give the budget in tokens."
    )


def price_problems(graph: Graph, catalogue: Catalogue) -> Iterator[str]:
    """What a budget in dollars could not count."""
    for node in graph.walk():
        known = catalogue.aliases.get(node.pool, {})
        for kind, first in (each for part in (node.task, *node.task.own_tools()) for each in part.aliases()):
            name: str | None = first
            tried = set()
            while name in known and name not in tried:
                tried.add(name)
                if settings := missing_price(kind, known[name]):
                    yield unpriced(name, settings)
                name = None if kind == "embedding" else known[name].fallback
