"""A visitor's files as part of their message to an Agent."""

import contextlib
from collections.abc import Sequence
from typing import Any

import msgspec

from stretto.definitions.prompt import Agent
from stretto.views.run import ATTACHMENTS
from stretto_drivers.errors import StrettoError
from stretto_memory.artifacts import Artifact

QUOTED_BYTES = 20_000  # a longer text is left to the Agent's tools, as a document is

_LISTED = (
    f"{{% for file in inputs.{ATTACHMENTS} %}}\n\nAttached: {{{{ file.name }}}} {{{{ file }}}}"
    "{{ inputs.attached_texts[loop.index0] }}{% endfor %}"
)


def attached(agent: Agent, files: Sequence[Artifact]) -> tuple[Agent, dict[str, Any]]:
    """The Agent that is told of each file, sees the pictures and reads the short texts; and its further inputs."""
    if not files:
        return agent, {}
    own = agent.images if isinstance(agent.images, list | tuple) else [agent.images]
    pictures = [f"{{{{ inputs.{ATTACHMENTS}[{n}] }}}}" for n, file in enumerate(files) if _is_picture(file)]
    agent = msgspec.structs.replace(agent, input=agent.input + _LISTED, images=(*own, *pictures))
    return agent, {ATTACHMENTS: list(files), "attached_texts": list(map(_quoted, files))}


def _is_picture(file: Artifact) -> bool:
    return file.mime.startswith("image/") and "svg" not in file.mime


def _quoted(file: Artifact) -> str:
    if file.size <= QUOTED_BYTES and file.mime.startswith(("text/", "application/json")):
        with contextlib.suppress(StrettoError):  # it is not UTF-8
            return f"\nIt says: {msgspec.json.encode(file.text()).decode()}"
    return ""
