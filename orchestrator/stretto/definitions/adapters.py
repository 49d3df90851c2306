"""Conversion and validation by annotation. pydantic does it, and msgspec for its own types.

pydantic is imported on first use, and a value that already has its annotated type never needs it.
"""

import contextlib
import datetime
import decimal
import functools
import uuid
from collections.abc import Callable, Iterator
from types import GenericAlias
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_origin

import msgspec

from stretto_drivers.errors import StrettoError
from stretto_memory.artifacts import Artifact
from stretto_memory.codec import arrays, json_data
from stretto_memory.codec.instances import SCALARS, classes_in, is_member, is_model, is_record, rebuilt
from stretto_memory.codec.scalars import FORMS

if TYPE_CHECKING:
    from pydantic import TypeAdapter

Resolve = Callable[[str], Artifact]

SHOWN_PROBLEMS = 5
_TEXTUAL = (datetime.date, datetime.time, datetime.timedelta, decimal.Decimal, uuid.UUID)


class Invalid(StrettoError):
    """A value does not fit its annotation. The message names each field that is wrong."""


def _cached(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """By identity, for an annotation need not be hashable, and `A | B` equals `B | A`."""

    class Key:
        def __init__(self, hint: Any) -> None:
            self.hint = hint

        def __hash__(self) -> int:
            return id(self.hint)

        def __eq__(self, other: object) -> bool:
            return isinstance(other, Key) and self.hint is other.hint

    by_key = functools.lru_cache(2048)(lambda key: function(key.hint))
    return functools.wraps(function)(lambda hint: by_key(Key(hint)))


def notes_in(hint: Any) -> Iterator[Any]:
    """What `Annotated` adds, at any depth."""
    yield from get_args(hint)[1:] if get_origin(hint) is Annotated else ()
    for part in get_args(hint):
        yield from notes_in(part)


@_cached
def adapter_of(hint: Any) -> "TypeAdapter[Any] | None":
    """None where pydantic cannot describe the type, or would ignore msgspec's constraints on it."""
    if any(isinstance(note, msgspec.Meta) for note in notes_in(hint)):
        return None
    import pydantic

    try:
        adapter: TypeAdapter[Any] = pydantic.TypeAdapter(hint)
    except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation, TypeError):
        return None
    if not adapter.pydantic_complete:
        return None
    uses_meta = any(
        isinstance(note, msgspec.Meta)
        for kind in classes_in(hint)
        if not is_model(kind)
        for field in getattr(kind, "__annotations__", {}).values()
        for note in notes_in(field)
    )
    return None if uses_meta else adapter


def convert(value: Any, hint: Any) -> Any:
    """A value that has travelled, as its annotated type. Raises Invalid.

    An instance of a user's class comes back as it was sent. Anything else is validated.
    """
    if _already_is(value, hint):
        return value
    if _is_list_of_scalars(value, hint):
        return list(value)
    value = rebuilt(value, hint)
    if hint is str and isinstance(value, _TEXTUAL):
        return json_data.to_data(value)
    try:
        found = _validate(value, hint, None, as_json=False)
    except Invalid:
        if not (arrays.library_of(type(value)) or _is_json(value)):
            raise
        with contextlib.suppress(Invalid):  # a table as its rows; a strict model's dates as text
            return _validate(json_data.to_data(value), hint, None, as_json=True)
        raise
    if isinstance(found, Iterator):  # pydantic checks an Iterable lazily, and allows one pass
        return convert(value, list[get_args(hint)[0]] if get_args(hint) else list)  # type: ignore[misc]
    return value if is_plain(hint) and _holds(value, found) else found


def _already_is(value: Any, hint: Any) -> bool:
    if hint is float and type(value) is int:
        return abs(value) <= 2**53  # so that it equals its float
    return hint is Any or type(value) is hint or (hint in (dict, list) and isinstance(value, hint))


def _is_list_of_scalars(value: Any, hint: Any) -> bool:
    if type(value) is not list or type(hint) is not GenericAlias or hint.__origin__ is not list:
        return False
    return all(kind in SCALARS and hint.__args__ == (kind,) for kind in set(map(type, value)))


def convert_json(data: Any, hint: Any, resolve: Resolve | None = None) -> Any:
    """What a model wrote, as its annotated type. `resolve` finds an Artifact by its namespace. Raises Invalid."""
    return data if hint is Any else _validate(data, hint, resolve, as_json=True)


def _validate(value: Any, hint: Any, resolve: Resolve | None, as_json: bool) -> Any:
    adapter = adapter_of(hint)
    if adapter is None:
        return _with_msgspec(value, hint, resolve, as_json)
    import pydantic

    context = {"resolve_artifact": resolve} if resolve else None
    try:
        if as_json:
            return adapter.validate_json(msgspec.json.encode(value), context=context, by_name=True)
        return adapter.validate_python(value, context=context, by_name=True)
    except pydantic.ValidationError as error:
        problems = error.errors(include_url=False, include_input=False)[:SHOWN_PROBLEMS]
        raise Invalid("; ".join(_problem(each["loc"], each["msg"]) for each in problems)) from None


def _problem(place: tuple[int | str, ...], message: str) -> str:
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place)
    return f"at ${path}, {message}" if path else message


def _with_msgspec(value: Any, hint: Any, resolve: Resolve | None, as_json: bool) -> Any:
    def other(kind: type, part: Any) -> Any:
        if kind is Artifact and resolve:
            return resolve(part)
        return _validate(part, kind, resolve, as_json) if adapter_of(kind) else part

    try:
        return msgspec.convert(value, hint, strict=False, dec_hook=other)
    except msgspec.ValidationError as error:
        raise Invalid(str(error)) from None
    except (TypeError, NameError):  # neither library can describe it, so nothing can be checked
        return value


def _is_json(value: Any) -> bool:
    if isinstance(value, dict):
        return all(type(key) is str and _is_json(part) for key, part in value.items())
    if isinstance(value, list):
        return all(map(_is_json, value))
    return isinstance(value, int | float | None) or (
        type(value) is str and json_data.readable(value) == value
    )


def _holds(value: Any, found: Any) -> bool:
    """Whether validation changed nothing, but for making 2 into 2.0 or dropping a TypedDict's other keys."""
    if isinstance(value, dict) and isinstance(found, dict):
        return all(key in value and _holds(value[key], part) for key, part in found.items())
    if isinstance(value, list) and isinstance(found, list):
        return len(value) == len(found) and all(map(_holds, value, found))
    return value is found or (isinstance(value, str | bytes | int | float) and value == found)


@_cached
def is_plain(hint: Any) -> bool:
    """Whether it names no class that is made from other data: no model, enum, date or the like."""
    return not any(is_record(kind) or is_member(kind) or kind in FORMS for kind in classes_in(hint))


@_cached
def is_loose(hint: Any) -> bool:
    """Whether it is only a hint such as `str` or `list[int]`, which declares no model and no constraint."""
    typed_dict = any(hasattr(kind, "__required_keys__") for kind in classes_in(hint))
    constrained = any(not isinstance(note, str) for note in notes_in(hint))
    return bool(is_plain(hint)) and not typed_dict and not constrained
