"""The items that overlapping pieces of a text gave: where each stands, and which two are the same."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

_EMPTY: tuple[Any, ...] = (None, "", [], {})


class Item(NamedTuple):
    value: Any
    position: int | None  # in the whole text


def located(values: Sequence[Any], text: str, start: int) -> list[Item]:
    """Each by the rarest of its values that `text` holds. Items come in order, which tells equal ones apart."""
    items, done = [], 0
    for value in values:
        places = min(filter(None, (_places(leaf, text) for leaf in _leaves(value))), key=len, default=None)
        if places:
            done = 1 + next((each for each in places if each >= done), places[-1])
        items.append(Item(value, start + done - 1 if places else None))
    return items


def joined(before: list[Item], after: list[Item], overlap: str) -> list[Item]:
    """`after`, without the items that it repeats from the end of `before`. Halves are made whole in `before`."""
    if not (overlap and before and after):
        return after
    for count in range(min(len(before), len(after)), 0, -1):
        # A model may leave out the half of an item that one piece holds, or make a wrong item of it.
        for spare_end, spare_start in ((0, 0), (1, 0), (0, 1), (1, 1)):
            first = len(before) - count - spare_end
            pairs = list(zip(before[max(first, 0) :][:count], after[spare_start:], strict=False))
            if first >= 0 and len(pairs) == count and _are_the_same(pairs, overlap):
                rest = after[spare_start + count :]
                before[first : first + count] = [_whole(*pair) for pair in pairs]
                if spare_end and rest and _shared(before[-1].value, rest[0].value):
                    before.pop()
                seen = spare_start and first > 0 and _shared(before[first - 1].value, after[0].value)
                return rest if seen else after[:spare_start] + rest
    if _complete_each_other(before[-1].value, after[0].value):  # it is longer than the overlap
        before[-1] = _whole(before[-1], after[0])
        return after[1:]
    return after


def _are_the_same(pairs: Sequence[tuple[Item, Item]], overlap: str) -> bool:
    """Two equal items are one only if the overlap holds their values, and as often as it is said to."""
    times = Counter[tuple[str, ...]]()
    for one, other in pairs:
        if not (_agree(one.value, other.value) and (shared := _shared(one.value, other.value))):
            return False
        times[shared] += 1
    for shared, needed in times.items():
        counts = [count for leaf in shared if (count := len(_places(leaf, overlap)))]
        if 2 * len(counts) < len(shared) or min(counts) < needed:
            return False
    return True


def _agree(one: Any, other: Any) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return all(_agree(one[key], other[key]) for key in one.keys() & other.keys())
    if isinstance(one, str) and isinstance(other, str):  # a piece may end inside a value
        short, long = sorted((one, other), key=len)
        return not short or f" {short} " in f" {long} "
    return (
        one == other
        or one in _EMPTY
        or other in _EMPTY
        or (isinstance(one, list) and isinstance(other, list))
    )


def _shared(one: Any, other: Any) -> tuple[str, ...]:
    theirs = set(_leaves(other))
    return tuple(leaf for leaf in _leaves(one) if leaf in theirs)


def _complete_each_other(one: Any, other: Any) -> bool:
    if not (isinstance(one, dict) and isinstance(other, dict)):
        return False
    ours, theirs = ({key for key, value in each.items() if value not in _EMPTY} for each in (one, other))
    return bool(ours and theirs and not ours & theirs)


def _whole(one: Item, other: Item) -> Item:
    return Item(_fuller(one.value, other.value), other.position if one.position is None else one.position)


def _fuller(one: Any, other: Any) -> Any:
    if isinstance(one, dict) and isinstance(other, dict):
        return {key: _fuller(one.get(key), other.get(key)) for key in one | other}
    if isinstance(one, list) and isinstance(other, list):
        common = max(n for n in range(min(len(one), len(other)) + 1) if one[len(one) - n :] == other[:n])
        inside = any(one[at : at + len(other)] == other for at in range(len(one)))
        return one if inside else one + other[common:]
    longer = isinstance(one, str) and isinstance(other, str) and len(other) > len(one)
    return other if longer or (one in _EMPTY and other is not None) else one


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _leaves(part)
    elif not isinstance(value, bool) and value is not None and str(value).strip():
        yield str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _places(leaf: str, text: str) -> list[int]:
    """Where a value stands, however its spaces break."""
    spelling = r"\s+".join(map(re.escape, leaf.split()[:20]))
    return [
        found.start()
        for found in re.finditer(rf"(?<![0-9a-z]){spelling}(?![1-9a-z]|0(?<!\.\d0))", text, re.IGNORECASE)
    ]
