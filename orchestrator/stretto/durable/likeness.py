"""What can be read of an object that cannot be stored, such as the `response` of an HTTP error."""

import contextlib
import functools
import inspect
import json
import re
from collections.abc import Mapping
from typing import Any

from stretto_drivers.errors import StrettoError
from stretto_memory import values

DEPTH = 2  # objects inside each other
MOST_BYTES = 256 * 1024  # of one attribute

_SECRET = re.compile(r"auth|cookie|key|secret|passw|token(?!s)|credential", re.IGNORECASE)


def is_storable(value: Any) -> bool:
    try:
        values.encode(value)
    except StrettoError:
        return False
    return True


def of(thing: Any, depth: int = DEPTH) -> dict[str, Any]:
    """Its public attributes, but for those that are named like secrets."""
    if isinstance(thing, Mapping):  # such as headers
        named = {str(name): part for name, part in thing.items() if not _SECRET.search(str(name))}
        return {"items": {name: part for name, part in named.items() if is_storable(part)}}
    described: dict[str, Any] = {"kind": type(thing).__name__, "plain": {}, "others": {}}
    with contextlib.suppress(Exception):
        described["true"] = bool(thing)
        described["text"] = re.sub(r" at 0x\w+", "", str(thing))[:1000]
    for name in dir(thing) if depth else ():
        if not name.startswith("_") and not _SECRET.search(name):
            with contextlib.suppress(Exception):  # a property may refuse
                part = getattr(thing, name)
                if isinstance(part, Mapping) and type(part) is not dict:
                    described["others"][name] = of(part)
                elif is_storable(part):
                    if len(values.encode(part)) <= MOST_BYTES:
                        described["plain"][name] = part
                elif not (inspect.isroutine(part) or inspect.isclass(part)):
                    described["others"][name] = of(part, depth - 1)
    return described


def rebuild(described: dict[str, Any]) -> Any:
    if "items" in described:
        return _AnyCase(described["items"])
    thing = _namesake(described["kind"])()
    others = {name: rebuild(part) for name, part in described["others"].items()}
    vars(thing).update(described["plain"], **others, _described=described)
    return thing


class _AnyCase(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        for key, part in self.items():
            if key.lower() == str(name).lower():
                return part
        raise KeyError(name)

    def __contains__(self, name: object) -> bool:
        return str(name).lower() in map(str.lower, self)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


class _Likeness:
    _described: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        if name == "json" and "text" in vars(self):
            return functools.partial(json.loads, self.text)
        raise AttributeError(
            f"the journal keeps only the readable attributes of an error's {type(self).__name__}, and "
            f"`{name}` is not among them. Handle the error inside the step, and return what is needed."
        )

    def __bool__(self) -> bool:
        return bool(self._described.get("true", True))

    def __repr__(self) -> str:
        return str(self._described.get("text", type(self).__name__))


@functools.cache
def _namesake(name: str) -> type[_Likeness]:
    return type(name, (_Likeness,), {})
