"""Which function executes which type of task or tool."""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from stretto.definitions import functions
from stretto.definitions.definition import Definition
from stretto.errors import DefinitionError

F = TypeVar("F", bound=Callable[..., Any])

# By the module of some definitions, the modules of their executors. Each is imported on first use.
on_demand: dict[str, list[str]] = {}
_executors: dict[type[Definition], Callable[..., Any]] = {}


def executes(*kinds: type[Definition]) -> Callable[[F], F]:
    """Register `function(definition, step)`. For a task it gives the output, for a tool its actions."""

    def register(function: F) -> F:
        _executors.update(dict.fromkeys(kinds, function))
        if not function.__module__.startswith("stretto_workers."):
            functions.modules.add(function.__module__)  # so that a local cluster's workers load it
        return function

    return register


def executor(definition: Definition) -> Callable[..., Any]:
    return executor_of(type(definition))


def executor_of(wanted: type[Definition]) -> Callable[..., Any]:
    """The function for this type, or else for the nearest of its parents that has one."""
    for kind in wanted.__mro__:
        if kind not in _executors:
            for module in on_demand.get(kind.__module__, ()):
                importlib.import_module(module)
        if kind in _executors:
            return _whole(_executors[kind])
    raise DefinitionError(f"this worker cannot execute a {wanted.__name__}. Add its module to `imports`.")


@functools.cache
def _whole(function: Callable[..., Any]) -> Callable[..., Any]:
    """Waits if another thread is still importing its module, which may define what it calls further down."""
    if function.__module__ in sys.modules:
        importlib.import_module(function.__module__)
    return function
