"""The registry of functions. A definition holds only a function's name."""

import functools
import os
import re
import secrets
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, overload

from stretto.errors import DefinitionError
from stretto_drivers.errors import suggest

F = TypeVar("F", bound=Callable[..., Any])

registered: dict[str, Callable[..., Any]] = {}
modules: set[str] = set()  # those that registered something: what a local worker must load
_harmless: set[str] = set()  # the names of those with `effects=False`
_names: dict[Any, str] = {}  # by "module.name", or by the closure itself: the name that each is registered as
_INLINE_OR_MOVE = (
    "Define it with `def` at the top of a module, under @stretto.function, and pass values in `args`. "
    "Or register it as it is, and use Client.local(inline=True)."
)
_NAME = re.compile(r"\w+(\.\w+)*")


def module_name(name: str) -> str:
    """A module as workers know it. For the running script that is its file's stem."""
    main = sys.modules["__main__"]
    if name != "__main__" or not os.path.isfile(getattr(main, "__file__", "")):
        return name
    return main.__spec__.name if main.__spec__ else Path(str(main.__file__)).stem


@overload
def function(target: F) -> F: ...
@overload
def function(*, name: str | None = None, effects: bool = True) -> Callable[[F], F]: ...
def function(target: F | None = None, *, name: str | None = None, effects: bool = True) -> Any:
    """Register a function for tasks, tools and hooks, as "module.name" or else as `name`.

    Runs know a function only by that name, so with `name` it can move while they are in flight.
    `effects=False` says that it only reads or computes, so that an experiment may call it.
    """
    if target is None:
        return functools.partial(function, name=name, effects=effects)
    if not callable(target):
        raise DefinitionError(f"@stretto.function takes its name by keyword. Write (name={target!r}).")
    given, target = target, _as_function(target)
    place = _name(target)
    if name is not None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise DefinitionError(
                f'{name!r} cannot name a function. Use words and dots, such as "shop.charge".'
            )
    elif _is_local(place):  # one `def` makes many closures, and no other process has this one
        name = _names.get(given) or f"{place}#{secrets.token_hex(4)}"
    else:
        name = place
    if name in registered and _name(registered[name]) != place:
        raise DefinitionError(
            f'{place} and {_name(registered[name])} are both registered as "{name}". Give each its own `name`.'
        )
    registered[name] = target
    (_harmless.discard if effects else _harmless.add)(name)
    _names[given if _is_local(place) else place] = name
    if not _is_local(place):
        modules.add(target.__module__)
    return given


def _as_function(target: Any) -> Any:
    """A Celery task's proxy has Celery's own module and name, so a function stands for it."""
    if not (hasattr(target, "apply_async") and hasattr(target, "run")):
        return target

    @functools.wraps(target.run)
    def call(*args: Any, **kwargs: Any) -> Any:
        return target(*args, **kwargs)

    return call


def _is_local(name: str) -> bool:
    return "<" in name


def _name(target: Callable[..., Any]) -> str:
    qualified = getattr(target, "__qualname__", None)
    if qualified is None or hasattr(target, "__self__"):
        raise DefinitionError(
            f"{qualified or type(target).__name__} is a bound method or an object, which no worker can load. "
            "Define it with `def` at the top of a module, under @stretto.function, and pass values in `args`."
        )
    return f"{module_name(target.__module__)}.{qualified}"


def name_of(target: str | Callable[..., Any]) -> str:
    if isinstance(target, str) or not callable(target):
        return target
    place = _name(_as_function(target))
    if _is_local(place) and target not in _names:
        raise DefinitionError(f"{place} is a lambda or a closure, and is not registered. {_INLINE_OR_MOVE}")
    name = _names.get(target if _is_local(place) else place, place)
    if name not in registered:
        raise DefinitionError(f"the function {name} is not registered. Put @stretto.function above it.")
    return name


def unknown(name: str, known: Any) -> str:
    if _is_local(name):
        return f'the function "{name}" is a lambda or a closure, which no other process can load. {_INLINE_OR_MOVE}'
    if name.startswith("__main__."):
        return (
            f'the function "{name}" is defined in a notebook or at a prompt, where no worker can load it. '
            "Move it to a .py file and import it, or use Client.local(inline=True)."
        )
    return (
        f'no function "{name}" is registered on the workers.{suggest(name, known)} '
        "Put @stretto.function above it, and its module in the workers' `imports`."
    )


def has_effects(target: str | Callable[..., Any]) -> bool:
    """True of any function that does not say otherwise."""
    if isinstance(target, str):
        return target not in _harmless
    return not any(registered[name] is target for name in _harmless)


def known(name: str) -> bool:
    """Whether `find` would give a function."""
    return name in registered


def find(name: str) -> Callable[..., Any]:
    """Look a function up. Nothing is ever imported on the strength of a name."""
    if name not in registered:
        raise DefinitionError(unknown(name, registered))
    return registered[name]
