"""The kinds of field that a definition can have.

A field's annotation says how it is normalised, so that a round trip compares equal, and what it
means to validation: a template, a model alias, a function, a nested definition.
"""

import json
import os
from collections.abc import Callable, ItemsView, KeysView, Mapping, Sequence, ValuesView
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import msgspec

from stretto.definitions import functions, schemas
from stretto.definitions.stored import Stored
from stretto.errors import DefinitionError
from stretto_drivers.model import Kind


class Role(NamedTuple):
    name: str
    normalise: Callable[[Any], Any] | None = None
    model_kind: Kind | None = None


def _as_json(value: Any) -> Any:
    if isinstance(value, range | KeysView | ValuesView | ItemsView):
        return list(value)
    if isinstance(value, Stored):
        return value.template()
    raise DefinitionError(
        f"a definition holds only JSON data, not a {type(value).__name__}. "
        'Pass files and other values in `inputs` when you submit, and refer to them as "{{ inputs.name }}".'
    )


_strict_json = json.JSONEncoder(allow_nan=False).encode  # msgspec's would turn NaN into null


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        return value
    try:
        built = msgspec.to_builtins(value, builtin_types=(bytes,), str_keys=True, enc_hook=_as_json)
        data = msgspec.json.decode(_strict_json(built))
        msgspec.msgpack.encode(data)  # as the ledger will, which holds only 64-bit numbers
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise DefinitionError(f"a definition holds only JSON data: {error}. Write it as text.") from None
    return data


def as_tuple(value: Any) -> tuple[Any, ...]:
    """A lone item counts as a list of one, so that "abc" is never read as three."""
    lone = isinstance(value, str | Mapping) or not hasattr(value, "__iter__")
    return (value,) if lone else tuple(value)


def value_list(value: Any) -> tuple[Any, ...]:
    return tuple(_plain(as_tuple(value)))


def _function_names(table: Any) -> Any:
    if not isinstance(table, Mapping):
        raise DefinitionError("functions are given by field, in a dict such as {'time': check_time}.")
    return {key: functions.name_of(value) for key, value in table.items()}


def _path_text(path: Any) -> Any:
    return os.fspath(path) if isinstance(path, os.PathLike) else path


def alias(kind: Kind) -> Role:
    return Role("alias", model_kind=kind)


# Users may pass a function where files, and the built definition, hold its name.
if TYPE_CHECKING:
    _Function = str | Callable[..., Any]
else:
    _Function = str

Template = Annotated[str, Role("template")]  # renders to text
PathTemplate = Annotated[str, Role("template", _path_text)]
Value = Annotated[Any, Role("template", _plain)]  # strings inside are templates; an expression keeps its type
Values = Annotated[Mapping[str, Any], Role("template", _plain)]
ValueList = Annotated[Sequence[Any], Role("template", value_list)]
Context = Annotated[Mapping[str, Any], Role("context", _plain)]
Data = Annotated[Mapping[str, Any], Role("data", _plain)]
Names = Annotated[Sequence[str], Role("data", as_tuple)]
Function = Annotated[_Function, Role("function", functions.name_of)]
Functions = Annotated[Mapping[str, _Function], Role("function", _function_names)]
Schema = Annotated[Any, Role("schema", schemas.to_json_schema)]
ChatAlias = Annotated[str, alias("chat")]
EmbeddingAlias = Annotated[str, alias("embedding")]
Seconds = Annotated[float, msgspec.Meta(gt=0, le=10**9)]
Count = Annotated[int, msgspec.Meta(gt=0)]
