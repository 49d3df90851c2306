"""Tasks that prompt a chat model, and the Agent that wraps one."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, Literal

import msgspec

from stretto.definitions.base import OneTool, Rules, Structure, Task, Tools
from stretto.definitions.fields import (
    ChatAlias,
    Context,
    Count,
    Data,
    Function,
    Role,
    Schema,
    Seconds,
    Template,
    ValueList,
)
from stretto.errors import DefinitionError
from stretto_drivers.model import Strategy

_TYPE_NAMES = {str: "string", int: "num", float: "num", list: "list", dict: "dict"}


def _type_name(given: Any) -> Any:
    if isinstance(given, type) and given not in _TYPE_NAMES:
        raise DefinitionError(f"`output_type` cannot be {given.__name__}. Pass it as `output_schema`.")
    return _TYPE_NAMES[given] if isinstance(given, type) else given


OutputType = Annotated[Literal["string", "num", "json", "list", "dict"], Role("data", _type_name)]


class PromptTask(Task, frozen=True, tag="prompt"):
    """Send `input` to a chat model, with tools if it has any."""

    input: Template
    role: Template | None = None
    rules: Rules = ()
    tools: Tools = ()
    images: ValueList = ()
    output_schema: Schema | None = None
    output_type: OutputType | None = None
    structured_output_strategy: Strategy | None = None
    reflect_on_tool_use: bool = True
    max_subtasks: Count = 20
    max_tokens: Count | None = None
    conversation: Template | None = None
    stream: bool | None = None  # None: plain text is streamed, unless it is private, off prompt or hooked
    model: ChatAlias = "default"
    params: Data = {}
    batch: bool = False

    def problems(self) -> Iterator[str]:
        if self.batch and self.stream:
            yield "a reply from a batch cannot be streamed. Remove `stream` or `batch`."
        if self.output_schema is not None and self.output_type is not None:
            yield "give `output_schema` or `output_type`, not both."
        shaped = self.output_schema is not None or self.output_type is not None
        if shaped and self.tools and not self.reflect_on_tool_use:
            yield (
                "with `reflect_on_tool_use=False` the output is the tools' results, which no `output_schema` "
                "or `output_type` shapes. Remove one or the other."
            )


class ToolTask(Task, frozen=True, tag="tool"):
    """Have a model call one tool. The output is the tool's result."""

    gives_artifact: ClassVar[bool] = True

    input: Template
    tool: OneTool
    role: Template | None = None
    rules: Rules = ()
    max_tokens: Count | None = None
    model: ChatAlias = "default"
    params: Data = {}


class AssistantTask(Task, frozen=True, tag="assistant"):
    """One turn of a conversation, kept with the provider where it can keep one."""

    input: Template
    conversation: Template | None = None
    role: Template | None = None
    rules: Rules = ()
    max_tokens: Count | None = None
    stream: bool | None = None
    model: ChatAlias = "default"
    params: Data = {}


class Agent(Structure, frozen=True, tag="agent"):
    """One `PromptTask`, with the id "agent"."""

    input: Template = "{{ args[0] }}"
    role: Template | None = None
    tools: Tools = ()
    images: ValueList = ()
    output_schema: Schema | None = None
    output_type: OutputType | None = None
    structured_output_strategy: Strategy | None = None
    reflect_on_tool_use: bool = True
    max_subtasks: Count = 20
    max_tokens: Count | None = None
    conversation: Template | None = None
    stream: bool | None = None
    model: ChatAlias = "default"
    params: Data = {}
    pool: str | None = None
    retries: Annotated[int, msgspec.Meta(ge=0)] | None = None
    context: Context = {}
    on_before_run: Function | None = None
    on_after_run: Function | None = None
    off_prompt: bool = False
    private: bool = False
    declassify: bool = False
    cache: Seconds | None = None
    batch: bool = False

    def members(self) -> Sequence[Task]:
        own = {"name", "rules", "notation", "timeout", "on_end"}
        arguments = {key: value for key, value in msgspec.structs.asdict(self).items() if key not in own}
        return [PromptTask("agent", **arguments)]
