"""A step's path: its scope, its task's id and, in a Flow, which visit it is.

`notes/3/note` is the task `note` in the scope `notes/3/`. `draft//2` is the second visit to `draft`.
No id is empty or holds a slash, so neither can be mistaken for anything else.
"""

import re

_VISIT = re.compile(r"//\d+")


def split(path: str) -> tuple[str, str]:
    """The scope and the task id."""
    if "/" not in path:
        return "", path
    before, marker, number = path.rpartition("//")
    if marker and number.isdigit():
        path = before
    scope, slash, task_id = path.rpartition("/")
    return scope + slash, task_id


def visit(scope: str, task_id: str, number: int) -> str:
    return scope + task_id if number == 1 else f"{scope}{task_id}//{number}"


def public(path: str) -> str:
    """The path without its visit numbers."""
    return _VISIT.sub("", path)


def child_scope(path: str, name: str | int | None = None) -> str:
    return f"{path}/" if name is None else f"{path}/{name}/"
