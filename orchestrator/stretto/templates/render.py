"""Sandboxed, strict Jinja2 that renders once."""

import array
import copy
import datetime
import functools
import inspect
from collections import deque
from collections.abc import Callable, Mapping, MappingView
from numbers import Rational
from pathlib import PurePath
from typing import Any

import jinja2
import jinja2.meta
import msgspec
from jinja2 import nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment, safe_range

from stretto.errors import TemplateError
from stretto.limits import MAX_RENDERED_CHARS
from stretto.templates.syntax import bare_name, excerpt, is_template
from stretto_drivers.errors import StrettoError
from stretto_memory.artifacts import Artifact
from stretto_memory.codec import arrays, json_data
from stretto_memory.codec.instances import SCALARS, is_record, with_parts
from stretto_memory.errors import LimitExceeded

Lookup = Callable[[str], Any]

# Not Jinja globals, so that a task may have one of these ids.
HELPERS: dict[str, Any] = {
    "range": lambda *bounds: list(safe_range(*bounds)),
    "dict": dict,
    "namespace": jinja2.utils.Namespace,
}

_COLLECTIONS = (dict, list, Mapping, tuple, set, frozenset, deque, range, array.array, MappingView)
# Paths, arrays and tables have methods that read files, write them or run code, so a template gets only these.
_PATH_FIELDS = frozenset({"name", "stem", "suffix", "suffixes", "parent", "parts", "as_posix"})
_TABLE_FIELDS = frozenset({
    "shape", "size", "ndim", "columns", "index", "name", "empty", "head", "tail", "tolist", "to_list", "to_dict",
    "sum", "mean", "min", "max", "count", "round",
})  # fmt: skip
_HANDLE_FIELDS = frozenset({"namespace", "mime", "size", "name"})


class Missing(jinja2.ChainableUndefined, jinja2.StrictUndefined):
    """Fails on any use, but lets `a.b | default(...)` guard a missing `a`."""

    __slots__ = ()


def _refuse_method(value: Any) -> None:
    """`x.title` or `x.values` finds a method where the data has no such key."""
    if callable(value) and inspect.isroutine(value) and not isinstance(value, jinja2.Undefined):
        raise TypeError(f'"{value.__name__}" is a method here, not a key. Check the data, or call it with ()')


def _printable(value: Any) -> Any:
    _refuse_method(value)
    return list(value) if hasattr(value, "__next__") else str(value)


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, _COLLECTIONS):
        return _to_json(value)
    table = arrays.library_of(type(value)) is not None and getattr(value, "ndim", 0) > 0
    if table or is_record(type(value)) or hasattr(value, "__next__"):
        return _to_json(value)
    if isinstance(value, float) and value != value:  # a data frame's missing value
        return ""
    _refuse_method(value)
    return str(json_data.to_data(value) if isinstance(value, int) else value)


def to_text(value: Any) -> str:
    """A value as a prompt shows it: collections as JSON, a handle as its reference, and all of it UTF-8."""
    return json_data.readable(_text(value))


def _to_json(value: Any, indent: int | None = None) -> str:
    """Jinja's own `tojson` is for HTML: it escapes other scripts, & and ', and sorts the keys."""
    return msgspec.json.format(json_data.to_json(value, _printable), indent=indent or 0).decode()


def _too_long() -> LimitExceeded:
    return LimitExceeded(
        f"a template produces more than {MAX_RENDERED_CHARS:,} characters. Pass large data with off_prompt=True."
    )


class _Environment(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def getattr(self, obj: Any, attribute: str) -> Any:
        if isinstance(obj, Mapping) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        if isinstance(obj, Artifact):
            return attr in _HANDLE_FIELDS
        if isinstance(obj, PurePath):
            return attr in _PATH_FIELDS
        if isinstance(obj, array.array) or (
            arrays.library_of(type(obj)) and not isinstance(obj, datetime.datetime | datetime.timedelta)
        ):
            return attr in _TABLE_FIELDS
        return super().is_safe_attribute(obj, attr, value)

    def unsafe_undefined(self, obj: Any, attribute: str) -> jinja2.Undefined:
        raise jinja2.exceptions.SecurityError(f'a template may not use "{attribute}"')

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if operator == "**":
            exact = isinstance(left, Rational) and isinstance(right, Rational)
            if (
                exact
                and max(abs(left.numerator), left.denominator).bit_length() * _growth(left, right) > 2**16
            ):
                raise _too_long()
        else:
            for sequence, times in ((left, right), (right, left)):
                sized = isinstance(
                    sequence, str | bytes | bytearray | list | tuple | deque | array.array
                ) and isinstance(times, int)
                if sized and len(sequence) * times > MAX_RENDERED_CHARS:
                    raise _too_long()
        return super().call_binop(context, operator, left, right)


def _growth(base: Any, power: Any) -> Any:
    """A whole number to a negative power is a float, but a fraction stays exact and grows."""
    return power if isinstance(base, int) and isinstance(power, int) else abs(power)


def _join(values: Any, d: str = "", attribute: str | int | None = None) -> str:
    if attribute is not None:
        values = map(jinja2.filters.make_attrgetter(environment, attribute), values)
    return d.join(map(_text, values))


environment = _Environment(undefined=Missing, finalize=_text, keep_trailing_newline=True, optimized=False)
environment.globals.clear()
environment.filters.update(join=_join, string=_text, tojson=_to_json)


class _Compiled:
    def __init__(self, text: str) -> None:
        tree = environment.parse(text)
        self.names = jinja2.meta.find_undeclared_variables(tree)
        for joined in list(tree.find_all(nodes.Concat)):  # so that `~` prints a list as `{{ }}` does
            joined.nodes = [nodes.Filter(part, "string", [], [], None, None) for part in joined.nodes]
        self.template = environment.from_string(tree)
        self.expression: jinja2.Template | None = None
        match tree.body:
            case [nodes.Output(nodes=[only])] if not isinstance(only, nodes.TemplateData):
                assign = nodes.Assign(nodes.Name("value__", "store"), only, lineno=1)
                self.expression = environment.from_string(nodes.Template([assign], lineno=1))


_compile = functools.lru_cache(maxsize=4096)(_Compiled)


def _defined(value: Any) -> Any:
    """A copy of `value`, failing on any part of it that is missing."""
    if type(value) in SCALARS:
        return value
    if isinstance(value, jinja2.Undefined):
        value._fail_with_undefined_error()
    _refuse_method(value)
    if isinstance(value, str | int | float | None):
        return str(value) if isinstance(value, str) else value
    if isinstance(value, MappingView) or hasattr(value, "__next__"):
        return [_defined(part) for part in value]
    if isinstance(value, bytearray | array.array) or (
        arrays.library_of(type(value)) and hasattr(value, "copy")
    ):
        return copy.copy(value)
    return with_parts(value, _defined)


def _run(text: str, lookup: Lookup, typed: bool) -> Any:
    try:
        if name := bare_name(text):
            value = lookup(name)
            return _defined(value) if typed else _text(value)
        compiled = _compile(text)
        values = {name: lookup(name) for name in compiled.names}
        if typed and compiled.expression:
            return _defined(vars(compiled.expression.make_module(values))["value__"])
        parts, size = [], 0
        for part in compiled.template.generate(values):
            parts.append(part)
            size += len(part)
            if size > MAX_RENDERED_CHARS:
                raise _too_long()
        return "".join(parts)
    except StrettoError:
        raise
    except jinja2.UndefinedError as error:
        fix = "" if "default(" in str(error) else ". Check the name, or guard it with | default(...)"
        raise TemplateError(f"cannot render {excerpt(text)}: {error}{fix}.") from None
    except Exception as error:  # an expression can raise anything
        raise TemplateError(f"cannot render {excerpt(text)}: {error}") from None


def render(text: str, lookup: Lookup) -> str:
    return json_data.readable(_run(text, lookup, typed=False)) if is_template(text) else text


def evaluate(value: Any, lookup: Lookup) -> Any:
    """Render the strings in `value`. One that is a single expression gives its value, as a copy."""
    if isinstance(value, str):
        return _run(value, lookup, typed=True) if is_template(value) else value
    if isinstance(value, (list, tuple)):
        return [evaluate(part, lookup) for part in value]
    if isinstance(value, Mapping):
        return {key: evaluate(part, lookup) for key, part in value.items()}
    return value
