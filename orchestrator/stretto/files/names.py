"""File names that are safe to write, whoever chose them."""

import os
import re

_MAX_NAME_BYTES = 200  # file systems take 255, and a number may be added
_MAX_FOLDERS = 3


def safe_name(name: str) -> str:
    """A relative path that only goes downwards, hides nothing, and that any file system takes."""
    parts = (
        re.sub(r'[<>:"|?*\x00-\x1f\x7f]', "_", part.strip()).strip(". ") for part in re.split(r"[/\\]", name)
    )
    *folders, file = [part for part in parts if part] or ["output"]
    stem, ending = os.path.splitext(file)
    return "/".join([*map(_short, folders[:_MAX_FOLDERS]), _short(stem) + ending[:10]])


def _short(name: str) -> str:
    return name.encode(errors="ignore")[:_MAX_NAME_BYTES].decode(errors="ignore")
