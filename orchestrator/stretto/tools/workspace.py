"""The tool that gives an agent a folder of its own."""

from collections.abc import Iterator
from typing import ClassVar

from stretto.definitions.base import Task, Tool
from stretto.definitions.fields import Function, Seconds, Value, Values


class WorkspaceTool(Tool, frozen=True, tag="workspace"):
    """A folder that outlives its host. It starts with `files`: a handle, text or a list of handles, by path.

    With `shell` the model may run commands in it, on `pool`, each for at most `timeout` seconds.
    """

    stateful: ClassVar[bool] = True

    files: Values = {}
    shell: bool = True
    timeout: Seconds = 120
    pool: str = "code"

    def pools(self) -> Iterator[str]:
        if self.shell:
            yield self.pool

    def problems(self) -> Iterator[str]:
        for path in self.files:
            if path.startswith("/") or ".." in path.split("/") or "\0" in path or not path.strip():
                yield f'`files` names "{path}", which is outside the workspace. Give a path such as "data/a.csv".'


class WorkspaceCallTask(Task, frozen=True, tag="workspace_call"):
    """One call in a copy of a workspace: of `function`, or else of the command in `args`."""

    default_pool: ClassVar[str] = "code"
    input_field: ClassVar[str] = "args"
    reusable: ClassVar[bool] = False

    workspace: Value = None  # its folder and version. With none, this only tries the sandbox.
    args: Values = {}
    function: Function | None = None
    seconds: Seconds = 120
