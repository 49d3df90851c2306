"""Any value as JSON, for a model or a person to read. Unlike what is stored, this does not keep types."""

import array
import contextlib
import datetime
import decimal
import enum
import re
import types
import uuid
from collections import deque
from collections.abc import Callable, Mapping, MappingView
from typing import Any

import msgspec

from stretto_memory.codec import arrays, instances, scalars

_SURROGATE = re.compile("[\ud800-\udfff]")
_KNOWN = (
    bool,
    float,
    bytes,
    bytearray,
    datetime.date,
    datetime.datetime,
    datetime.time,
    datetime.timedelta,
    decimal.Decimal,
    uuid.UUID,
)
_LONGEST_RANGE = 10**6  # a range takes no room, and its list may take all there is
_LONGEST_INTEGER = 14_000  # bits. Python refuses to print thousands of digits.
_PLAIN = frozenset({type(None), bool, float})


def readable(text: str) -> str:
    """With U+FFFD for each lone surrogate, such as an undecodable byte of a file's name. UTF-8 has none."""
    return text if text.isascii() else _SURROGATE.sub("\N{REPLACEMENT CHARACTER}", text)


def to_data(value: Any, other: Callable[[Any], Any] = str) -> Any:
    """Lists, dicts with text keys, and JSON's scalars. `other` gives those for a handle or an unknown type."""
    kind = type(value)
    if kind in _PLAIN or (kind is int and value.bit_length() < _LONGEST_INTEGER):
        return value
    if kind is str:
        return readable(value)
    if kind is list:
        return [to_data(each, other) for each in value]
    if kind is dict:
        return {_key_of(key, other): to_data(each, other) for key, each in value.items()}
    if isinstance(value, enum.Enum):
        return to_data(value.value, other)
    if isinstance(value, str):
        return readable(str.__str__(value))
    if isinstance(value, int):
        return int(value) if value.bit_length() < _LONGEST_INTEGER else str(decimal.Decimal(value))
    if isinstance(value, Mapping):
        return {_key_of(key, other): to_data(each, other) for key, each in value.items()}
    if kind in _KNOWN or isinstance(value, memoryview):
        return msgspec.to_builtins(value)
    return to_data(_simpler(value, other), other)


def _simpler(value: Any, other: Callable[[Any], Any]) -> Any:
    kind = type(value)
    if isinstance(value, set | frozenset):
        return in_order(value)
    if isinstance(value, range) and value[_LONGEST_RANGE:]:
        return repr(value)
    if isinstance(value, list | tuple | deque | range | array.array | MappingView):
        return list(value)  # type: ignore[arg-type]
    if arrays.library_of(kind):
        return arrays.as_builtins(value)
    if isinstance(value, types.SimpleNamespace):
        return vars(value)
    if instances.is_record(kind):
        return instances.fields_of(value)[0]
    if isinstance(value, re.Pattern):
        return value.pattern
    printable = not scalars.FORMS.keys().isdisjoint(kind.__mro__) or kind.__module__ == "pydantic.networks"
    return str(value) if printable else other(value)


def _key_of(key: Any, other: Callable[[Any], Any]) -> str:
    if key is None or type(key) in (str, tuple):
        return readable(str(key))
    return shown if isinstance(shown := to_data(key, other), str) else msgspec.json.encode(shown).decode()


def to_json(value: Any, other: Callable[[Any], Any] = str) -> bytes:
    return msgspec.json.encode(to_data(value, other))


def in_order(members: set[Any] | frozenset[Any]) -> list[Any]:
    """The same in every process, as a set's own order is not."""
    by_text = sorted(members, key=repr)
    with contextlib.suppress(TypeError, ArithmeticError):
        return sorted(by_text)
    return by_text


def as_list(value: Any) -> Any:
    """Any sequence, set, array or table as a list of its items or rows. Anything else is given back."""
    if arrays.library_of(type(value)) is not None and getattr(value, "ndim", 0) > 0:
        return arrays.as_builtins(value) if hasattr(value, "columns") else list(value)
    if isinstance(value, set | frozenset):
        return in_order(value)
    listed = isinstance(value, tuple | deque | array.array) or (
        isinstance(value, range) and not value[_LONGEST_RANGE:]
    )
    return list(value) if listed else value
