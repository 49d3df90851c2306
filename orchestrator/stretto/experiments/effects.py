"""Which tasks and tools change something outside their run. A function says so itself."""

from collections.abc import Mapping
from typing import Any

from stretto.definitions.base import Task, Tool
from stretto.definitions.retrieval import IndexTask
from stretto.tools.mcp import MCPTool
from stretto.tools.memory import FileManagerTool
from stretto.tools.web import RestApiTool

_READING = frozenset({"list_files", "read_file", "GET", "HEAD"})


def task_has_effects(task: Task) -> bool:
    return isinstance(task, IndexTask) or _is_unknown(task)


def call_has_effects(tool: Tool, action: str, arguments: Mapping[str, Any]) -> bool:
    match tool:
        case FileManagerTool():
            return action not in _READING
        case RestApiTool():
            return arguments.get("method") not in _READING
    return isinstance(tool, MCPTool) or _is_unknown(tool)


def _is_unknown(definition: Task | Tool) -> bool:
    """Another cluster's work, or a plug-in that does not say `effects = False`."""
    plug_in = not type(definition).__module__.startswith("stretto.")
    return bool(getattr(definition, "remote", None) or getattr(definition, "effects", plug_in))
