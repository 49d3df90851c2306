"""What a template or inline source refers to, read without running it."""

import ast
import functools
from collections.abc import Iterator, Mapping
from typing import Any

from stretto.errors import DefinitionError
from stretto.templates.names import Reference
from stretto.templates.syntax import bare_name, is_template


@functools.lru_cache(maxsize=4096)
def in_template(text: str) -> tuple[Reference, ...]:
    if not is_template(text):
        return ()
    if name := bare_name(text):
        return (Reference(name),)
    from stretto.templates.parse import parse  # Jinja would be a quarter of `import stretto`

    return parse(text)


def in_value(value: Any) -> Iterator[Reference]:
    """Those of all the templates in some JSON data."""
    if isinstance(value, str):
        yield from in_template(value)
    elif isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from in_value(part)


@functools.lru_cache(maxsize=1024)
def in_source(source: str) -> tuple[Reference, ...]:
    """The uses of `task_outputs` in Python source. `.get(id)` and `id in task_outputs` are guards."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError) as error:
        raise DefinitionError(f"`source` is not valid Python: {error}. Correct it.") from None
    keys: dict[str, bool] = {}
    uses = 0
    for node in ast.walk(tree):
        match node:
            case ast.Name(id="task_outputs"):
                uses += 1
                continue
            case ast.Subscript(value=ast.Name(id="task_outputs"), slice=ast.Constant(value=str(key))):
                keys.setdefault(key, False)
            case (
                ast.Call(
                    func=ast.Attribute(value=ast.Name(id="task_outputs"), attr="get"),
                    args=[ast.Constant(value=str(key)), *_],
                )
                | ast.Compare(
                    left=ast.Constant(value=str(key)),
                    ops=[ast.In() | ast.NotIn()],
                    comparators=[ast.Name(id="task_outputs")],
                )
            ):
                keys[key] = True
            case _:
                continue
        uses -= 1
    literal = tuple(Reference("task_outputs", key, guarded) for key, guarded in keys.items())
    return (*literal, Reference("task_outputs")) if uses else literal
