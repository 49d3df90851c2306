"""Instances of a user's classes. They travel as their fields, and are rebuilt where an annotation names the class.

No class is ever imported, or looked for, on the strength of a stored name.
"""

import contextlib
import dataclasses
import enum
import functools
import types
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints, is_typeddict

import msgspec

# Beside a pydantic model's fields, in what is kept to rebuild it. No field can have these names.
UNSET, PRIVATE, EXTRA = "?unset", "?private", "?extra"
SCALARS = frozenset({type(None), bool, int, float, str, bytes})


class Record(dict[Any, Any]):
    """The fields of a dataclass, a struct or a model. It is a dict, and also equals what it was made from."""

    # With underscores, so that no template can read them
    __slots__ = ("_exact", "_kind", "_stamp")

    def __init__(
        self,
        fields: Any = (),
        kind: str = "",
        exact: dict[str, Any] | None = None,
        stamp: int | None = None,
    ) -> None:
        super().__init__(fields)
        self._kind = kind
        self._exact = exact or {}  # what the dict does not show as it was
        self._stamp = stamp  # of its stored form. One that has been edited since goes on as a plain dict.

    def __eq__(self, other: object) -> bool:
        if isinstance(other, dict) or not is_record(type(other)):
            return super().__eq__(other)
        found = rebuilt(self, type(other))
        return type(found) is type(other) and found == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self.values()))  # a frozen instance may be a key, or in a set


class Member(NamedTuple):
    """An enum's member or a named tuple, inside a record."""

    kind: str
    value: Any


def class_name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def is_model(kind: Any) -> bool:
    """Whether it is a pydantic model, found without importing pydantic."""
    return isinstance(kind, type) and hasattr(kind, "__pydantic_root_model__")


def is_record(kind: type) -> bool:
    known = dataclasses.is_dataclass(kind) or issubclass(kind, msgspec.Struct)
    return known or is_model(kind) or hasattr(kind, "__attrs_attrs__")


def is_member(kind: type) -> bool:
    return issubclass(kind, enum.Enum) or (issubclass(kind, tuple) and hasattr(kind, "_fields"))


def field_names(kind: Any) -> list[str]:
    if is_model(kind):
        return list(kind.model_fields)
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if issubclass(kind, msgspec.Struct):
        return list(kind.__struct_fields__)
    return [field.name for field in kind.__attrs_attrs__]


def fields_of(instance: Any) -> tuple[Any, dict[str, Any]]:
    """What is shown of an instance, as its own library would give it, and what else it takes to rebuild it."""
    kind = type(instance)
    fields = {name: getattr(instance, name) for name in field_names(kind) if hasattr(instance, name)}
    if is_model(kind):
        return _model_fields(instance, fields)
    if isinstance(instance, msgspec.Struct):
        config = kind.__struct_config__
        if (
            config.tag
            or config.omit_defaults
            or config.array_like
            or kind.__struct_encode_fields__ != tuple(fields)
        ):
            return _struct_fields(instance, fields)
    hidden = {name: part for name, part in fields.items() if name[0] == "_" or part is msgspec.UNSET}
    if dataclasses.is_dataclass(kind):  # what `__post_init__` has set
        hidden |= {
            name: part for name, part in getattr(instance, "__dict__", {}).items() if name not in fields
        }
        hidden.pop("__orig_class__", None)
    return {name: part for name, part in fields.items() if name not in hidden}, hidden


def _model_fields(model: Any, fields: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    beside = {
        UNSET: [name for name in fields if name not in model.model_fields_set],
        PRIVATE: model.__pydantic_private__,
        EXTRA: list(model.model_extra or ()),
    }
    exact = {name: part for name, part in beside.items() if part}
    fields |= model.model_extra or {}
    if not _dumps_otherwise(type(model)):  # type: ignore[arg-type]
        return fields, exact
    return model.model_dump(warnings=False), fields | exact


def _struct_fields(struct: msgspec.Struct, fields: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    config, shown, exact = struct.__struct_config__, {}, {}
    if config.array_like:
        return [*([config.tag] if config.tag else []), *fields.values()], {}
    if config.tag:
        shown[config.tag_field] = config.tag
    for name, key, default in _struct_layout(type(struct)):
        part = fields[name]
        left_out = part is msgspec.UNSET or (config.omit_defaults and part is default)
        if not left_out:
            shown[key] = part
        if left_out or key != name:
            exact[name] = part
    return shown, exact


@functools.lru_cache(1024)
def _struct_layout(kind: Any) -> list[tuple[str, str, Any]]:
    names, defaults = kind.__struct_fields__, kind.__struct_defaults__
    padded = [msgspec.NODEFAULT] * (len(names) - len(defaults)) + list(defaults)
    return list(zip(names, kind.__struct_encode_fields__, padded, strict=True))


@functools.lru_cache(1024)
def _dumps_otherwise(model: Any) -> bool:
    """Whether `model_dump` gives anything but the fields: it may mask, leave out, rename or add some."""
    marks = ("serialization", "serialization_exclude", "serialization_exclude_if", "computed_fields")
    nodes = schema_nodes(model.__pydantic_core_schema__)
    return any(node.get(mark) for node in nodes for mark in (*marks, "root_model", "serialize_by_alias"))


def schema_nodes(node: Any) -> Iterator[dict[str, Any]]:
    """Every dict in one of pydantic's core schemas."""
    if isinstance(node, dict):
        yield node
    for part in node.values() if isinstance(node, dict) else node if isinstance(node, list | tuple) else ():
        yield from schema_nodes(part)


def parts_of(value: Any) -> Iterable[Any]:
    """What a container holds. Anything else holds nothing."""
    if isinstance(value, dict):
        return [*value.values(), *value._exact.values()] if isinstance(value, Record) else value.values()
    if isinstance(value, types.SimpleNamespace):
        return vars(value).values()
    return value if isinstance(value, (list, tuple, set, frozenset, deque)) else ()


def with_parts(value: Any, change: Callable[[Any], Any]) -> Any:
    """A container of the same type, with what `change` makes of each part. Anything else is given back."""
    if isinstance(value, list):
        return list(map(change, value))
    if isinstance(value, Mapping):
        changed = {key: change(part) for key, part in value.items()}
        if isinstance(value, Record):
            return Record(changed, value._kind, with_parts(value._exact, change), value._stamp)
        kind: Any = type(value)
        return kind(changed) if kind in (OrderedDict, Counter) else changed
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)(map(change, value))
    if isinstance(value, set | frozenset):
        return (set if isinstance(value, set) else frozenset)(map(change, value))
    if isinstance(value, deque):
        return deque(map(change, value), value.maxlen)
    if isinstance(value, types.SimpleNamespace):
        return types.SimpleNamespace(**with_parts(vars(value), change))
    return value


def classes_in(hint: Any) -> list[type]:
    """The classes that an annotation names, with those of their fields and their subclasses."""
    found: dict[type, None] = {}
    pending, seen = [hint], {}
    while pending:
        if id(part := pending.pop()) in seen:
            continue
        seen[id(part)] = part
        pending += [*get_args(part), *filter(None, [get_origin(part)])]
        if type(part).__name__ == "TypeAliasType" or hasattr(part, "__supertype__"):
            pending.append(getattr(part, "__supertype__", None) or part.__value__)
        if isinstance(part, enum.Enum):  # in a Literal
            pending.append(type(part))
        if isinstance(part, type) and not get_origin(part):
            found[part] = None
            if is_record(part) or is_member(part) or is_typeddict(part) or hasattr(part, "__required_keys__"):
                pending += [*_field_hints(part), *type.__subclasses__(part)]
    return list(found)


@functools.lru_cache(1024)
def _field_hints(kind: Any) -> list[Any]:
    if is_model(kind):
        return [field.annotation for field in getattr(kind, "__pydantic_fields__", {}).values()]
    with contextlib.suppress(NameError, TypeError):  # it names what is imported only for type checkers
        return list(get_type_hints(kind, include_extras=True).values())
    return []


def rebuilt(value: Any, hint: Any) -> Any:
    """`value`, with each record of a class that `hint` can reach as the instance that it was.

    No constructor or validator runs, for they have run once, and a second time could change the value.
    """
    return _Rebuilder(hint).visit(value)


class _Rebuilder:
    def __init__(self, hint: Any) -> None:
        self._hint = hint
        self._found: dict[str, Any] = {}

    @functools.cached_property
    def _reachable(self) -> list[type]:
        return classes_in(self._hint)

    def _find(self, name: str) -> Any:
        if name not in self._found:
            module, _, qualified = name.partition(":")
            named = [kind for kind in self._reachable if kind.__qualname__ == qualified]
            # The running script is `__main__` to itself, and has its file's name on a worker.
            here = (it for it in named if "__main__" in (module, it.__module__) or it.__module__ == module)
            self._found[name] = next(here, None)
        return self._found[name]

    def visit(self, part: Any) -> Any:
        if type(part) in SCALARS:
            return part
        visit = self.visit
        if isinstance(part, Member):
            kind, inner = self._find(part.kind), visit(part.value)
            with contextlib.suppress(ValueError, TypeError):  # the class has changed since
                return getattr(kind, "_make", kind)(inner) if kind else inner
            return inner
        if isinstance(part, Record) and (kind := self._find(part._kind)):
            names, fields = field_names(kind), {**part, **part._exact}
            if all(name in fields for name in names):
                kept = dict.fromkeys([*names, *fields.get(EXTRA, ()), *part._exact])
                return _instance(kind, {name: visit(fields[name]) for name in kept})
        if isinstance(part, Record):
            return Record(
                {key: visit(each) for key, each in part.items()}, part._kind, part._exact, part._stamp
            )
        if type(part) is dict:
            return {visit(key): visit(each) for key, each in part.items()}
        return with_parts(part, visit)


def _instance(kind: Any, fields: dict[str, Any]) -> Any:
    if issubclass(kind, msgspec.Struct):
        return kind(**fields)  # msgspec has no other way to make one
    instance = kind.__new__(kind)
    if not is_model(kind):
        for name, part in fields.items():
            object.__setattr__(instance, name, part)
        return instance
    unset, private = fields.pop(UNSET, ()), fields.pop(PRIVATE, None)
    extra = {name: fields.pop(name) for name in fields.pop(EXTRA, ())}
    state = {
        "__dict__": fields,
        "__pydantic_fields_set__": {*fields, *extra}.difference(unset),
        "__pydantic_extra__": extra if extra or kind.model_config.get("extra") == "allow" else None,
        "__pydantic_private__": private or ({} if kind.__private_attributes__ else None),
    }
    instance.__setstate__(state)
    return instance
