"""The files that functions and tools return."""

import os
from collections.abc import Callable
from typing import Any

from stretto.files.uploads import File
from stretto_memory.artifacts import Artifact
from stretto_memory.codec.instances import SCALARS, parts_of, with_parts

# Stores a File that has these fields. They are plain data, as a warm process sends them to its worker.
Keep = Callable[[dict[str, Any]], Artifact]


def with_artifacts(result: Any, keep: Keep) -> Any:
    """`result` with an artifact in place of each File."""

    def stored(value: Any) -> Any:
        if not isinstance(value, File):
            return with_parts(value, stored)
        source = (
            value.path if isinstance(value.path, bytes) else os.path.abspath(os.path.expanduser(value.path))
        )
        return keep(vars(value) | {"path": source})

    try:
        return stored(result) if _has_file(result) else result
    except RecursionError:  # the codec says what is wrong with it
        return result


def _has_file(value: Any) -> bool:
    return isinstance(value, File) or any(
        _has_file(part) for part in parts_of(value) if type(part) not in SCALARS
    )
