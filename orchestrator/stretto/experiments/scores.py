"""Giving a run a score, and finding runs by theirs."""

import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from stretto.ledger.catalog.scores import MAX_SCORES, Score
from stretto.ledger.runs.reads import not_found
from stretto.services import Services
from stretto_drivers.errors import StrettoError

MAX_NAME_CHARS = 200
_COMPARISONS = {
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
    "eq": operator.eq,
}
_SIGNS = {">": "gt", ">=": "gte", "<": "lt", "<=": "lte", "=": "eq"}

ScoreFilter = Mapping[str, float | Mapping[str, float]]


def add_score(services: Services, run_id: str, name: str, value: float, by: str | None) -> None:
    who = None if by is None else _text("by", by)
    outcome = services.ledger.runs.scores.add(run_id, _text("name", name), _number(value), who)
    if outcome == "unknown":
        raise not_found(run_id)
    if outcome == "full":
        raise StrettoError(f"run {run_id} has {MAX_SCORES:,} scores, which is the limit.")


def read_filter(texts: Iterable[str]) -> ScoreFilter:
    """From comparisons such as "helpful<0.5"."""
    wanted: dict[str, dict[str, float]] = {}
    for text in texts:
        found = re.fullmatch(r"(.+?) *([<>]?=|[<>]) *(-?\d+\.?\d*)", text)
        if not found:
            raise StrettoError(f"write a score's filter as helpful=1 or helpful<0.5, not {text!r:.100}.")
        wanted.setdefault(found[1], {})[_SIGNS[found[2]]] = float(found[3])
    return wanted


def matcher(wanted: ScoreFilter) -> Callable[[Sequence[Score]], bool]:
    """Whether a run has, for each name, a score that is equal to the number, or within the bounds."""
    if not isinstance(wanted, Mapping):
        raise StrettoError(f'`scores` is a dict such as {{"helpful": {{"lt": 0.5}}}}, not {wanted!r:.100}.')
    tests = {}
    for name, given in wanted.items():
        bounds = given if isinstance(given, Mapping) else {"eq": given}
        if unknown := bounds.keys() - _COMPARISONS.keys():
            raise StrettoError(
                f"a score is compared by {', '.join(_COMPARISONS)}, not {unknown.pop()!r:.100}."
            )
        tests[_text("name", name)] = [(_COMPARISONS[how], _number(bound)) for how, bound in bounds.items()]
    return lambda scores: all(
        any(each.name == name and all(holds(each.value, bound) for holds, bound in some) for each in scores)
        for name, some in tests.items()
    )


def _number(value: object) -> float:
    if not isinstance(value, int | float) or not abs(value) < 1e300:
        raise StrettoError(f"a score is a finite number or a bool, not {value!r:.100}.")
    return float(value)


def _text(what: str, text: object) -> str:
    if not (isinstance(text, str) and 0 < len(text) <= MAX_NAME_CHARS and text.isprintable()):
        raise StrettoError(
            f"a score's `{what}` is printable text of 1 to {MAX_NAME_CHARS} characters, not {text!r:.100}."
        )
    return text
