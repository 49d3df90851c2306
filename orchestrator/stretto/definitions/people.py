"""Tasks that wait for a person, and forms."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, get_origin

from stretto.definitions.approvals import Audience
from stretto.definitions.base import Task
from stretto.definitions.fields import (
    ChatAlias,
    Count,
    Data,
    Function,
    Functions,
    Role,
    Template,
    Value,
    Values,
    alias,
    as_tuple,
)
from stretto.templates.names import Reference
from stretto.templates.syntax import bare_name
from stretto_drivers.model import Kind

# Users may pass a class, such as `int`, where the built definition holds its name.
if TYPE_CHECKING:
    _Format = str | type
else:
    _Format = str


def _format_name(described: Any) -> Any:
    described = get_origin(described) if get_origin(described) is list else described
    return described.__name__ if isinstance(described, type) else described


def _format_names(fields: Any) -> Any:
    """A field that is only named is text."""
    table = fields if isinstance(fields, Mapping) else {str(name): None for name in as_tuple(fields)}
    return {name: _format_name(each or str) for name, each in table.items()}


def _task_id(given: Any) -> Any:
    return (isinstance(given, str) and bare_name(given)) or given


def _zone_problems(timezone: str | None) -> Iterator[str]:
    if timezone is not None:
        import zoneinfo  # few definitions need it

        try:
            zoneinfo.ZoneInfo(timezone)
        except (KeyError, ValueError, OSError):
            yield f'"{timezone}" is no time zone. Use a name such as "Europe/Lisbon".'


class UserInputTask(Task, frozen=True, tag="user_input"):
    """Ask `prompt`, and wait. With a `data_type` or a `format`, a model finds the value in the answer."""

    input_field: ClassVar[str] = "prompt"
    asks: ClassVar[bool] = True

    prompt: Template
    data_type: Annotated[_Format, Role("data", _format_name)] | None = None
    format: str | None = None
    retry_prompt: Template | None = None
    max_attempts: Count = 3
    model: ChatAlias = "default"
    params: Data = {}
    validator: Function | None = None  # as on a form
    greeting: bool = False  # this and the rest as on a ChatbotTask
    timezone: str | None = None
    toxic_message: Template | None = None
    check: Function | None = None
    to: Audience | None = None  # by default the visitor, and staff in a run that has none

    def problems(self) -> Iterator[str]:
        return _zone_problems(self.timezone)

    @property
    def extracts(self) -> bool:
        return bool(self.data_type or self.format)

    def aliases(self) -> Iterator[tuple[Kind, str]]:
        if self.extracts:
            yield from super().aliases()


class PasswordInputTask(Task, frozen=True, tag="password_input"):
    """Ask for three characters of the password that `function(**args)` gives. Fails unless they match."""

    input_field: ClassVar[str] = "args"
    confidential: ClassVar[bool] = True

    function: Function
    args: Values = {}
    max_attempts: Count = 3


class ChatbotTask(Task, frozen=True, tag="chatbot"):
    """One turn of a chat: show the output of the task `response`, then `prompt`. Gives what is typed."""

    input_field: ClassVar[str] = "prompt"
    confidential: ClassVar[bool] = True

    prompt: Template
    response: Annotated[str, Role("data", _task_id)] | None = None
    greeting: bool = False
    initial_prompt_only: bool = False
    toxic_message: Template | None = None
    check: Function | None = None  # given the text, returns True if it is safe
    model: Annotated[str, alias("moderation")] | None = None
    timezone: str | None = None  # for the greeting; without it, the worker's

    def references(self) -> Iterator[Reference]:
        yield from super().references()
        if self.response is not None:
            yield Reference("task_outputs", self.response, guarded=True)

    def problems(self) -> Iterator[str]:
        if self.check is not None and self.model is not None:
            yield "give `check` or a moderation `model`, not both."
        yield from _zone_problems(self.timezone)


class FormTask(Task, frozen=True, tag="form"):
    """Have a model find `fields` in `input`. Gives a dict, with None for each that is not stated."""

    input: Template
    fields: Annotated[Mapping[str, _Format], Role("data", _format_names)]
    model: ChatAlias = "default"
    params: Data = {}

    def problems(self) -> Iterator[str]:
        if not self.fields:
            yield '`fields` is empty. Give each a name and a format, as in {"time": "HH:MM"}.'


class FormFillTask(Task, frozen=True, tag="form_fill"):
    """Merge `answers` into a form. Gives its `values`, what is `missing`, `errors` and `complete`."""

    input_field: ClassVar[str] = "answers"
    confidential: ClassVar[bool] = True

    answers: Value
    validators: Functions = {}
    mode: Literal["fill", "update"] = "fill"
    form: Value = None  # an earlier output to go on from; without it, the latest with these fields

    def problems(self) -> Iterator[str]:
        if self.off_prompt:
            yield "a form cannot be `off_prompt`, for its next turn must read it. Use `private` instead."
