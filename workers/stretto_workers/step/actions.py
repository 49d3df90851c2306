"""What a tool offers to a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from stretto.definitions.base import Tool
from stretto_drivers.errors import StrettoError
from stretto_memory.artifacts import Artifact
from stretto_workers.step.pauses import Child
from stretto_workers.step.step import Step


@dataclass
class Action:
    """One thing that a model may call. A tool's executor gives a list of them."""

    name: str
    description: str
    parameters: dict[str, Any]  # JSON Schema; the arguments are checked against it first
    # Gives the result, or a Child that will. The agent holds no slot meanwhile, and then calls this again.
    call: Callable[[Step, dict[str, Any]], Any | Child]
    external: bool = False  # its arguments leave the cluster, so private data never may
    close: Callable[[], None] | None = None  # called however this execution of the step ends
    check: Callable[[dict[str, Any]], object] | None = None  # raises Invalid for what the schema lets through
    ordered: bool = False  # a round's calls of such actions run one at a time, in the model's order
    then: Callable[[Step, Any], Any] | None = None  # makes the result from that of its Child


@dataclass
class Effect:
    """A result whose journal entry must be stored in one move with a change."""

    value: Any
    save: Callable[[Mapping[str, bytes]], None]  # makes the change, and stores these fields of the run's data
    changes: bool = True  # or it has turned out to change nothing


class CheckedCall(NamedTuple):
    """One whose tool exists and whose arguments fit."""

    tool: Tool
    action: Action
    arguments: dict[str, Any]


def parameters(required: dict[str, str], optional: dict[str, str] | None = None) -> dict[str, Any]:
    """The schema of arguments that are all text, from their descriptions."""
    described = required | (optional or {})
    properties = {name: {"type": "string", "description": text} for name, text in described.items()}
    return {
        "type": "object",
        "properties": properties,
        "required": list(required),
        "additionalProperties": False,
    }


def text_or_artifact(step: Step, arguments: dict[str, Any], name: str) -> str | Artifact:
    """The argument `name`, or the content that "artifact_namespace" names in its place."""
    text, namespace = arguments.get(name, ""), arguments.get("artifact_namespace")
    if bool(text) == bool(namespace):
        raise StrettoError(f'give either "{name}" or "artifact_namespace".')
    return step.memory.resolve(namespace) if namespace else text
