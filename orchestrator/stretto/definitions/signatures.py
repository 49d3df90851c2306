"""A function's parameters: which a caller gives, and how values become its arguments."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

from stretto.definitions import adapters
from stretto.definitions.adapters import Invalid, Resolve
from stretto.definitions.code import BaseContext
from stretto.errors import DefinitionError

EMPTY = inspect.Parameter.empty


class Parameter(NamedTuple):
    name: str
    hint: Any
    default: Any
    fields: tuple[Any, ...] = ()  # pydantic's `Field(...)`, from the annotation or the default
    holder: Any = None  # with those, a TypedDict of this alone, for pydantic reads a Field only in a class

    @property
    def key(self) -> str:
        """What a model calls it."""
        aliases = [field.validation_alias for field in self.fields if isinstance(field.validation_alias, str)]
        return aliases[-1] if aliases else self.name

    @property
    def required(self) -> bool:
        return self.default is EMPTY and all(field.is_required() for field in self.fields)


class Parameters(NamedTuple):
    named: dict[str, Parameter]  # those that a caller gives
    others: Parameter | None  # **keywords
    context: str | None  # the one that is annotated with Context or AsyncContext
    context_class: Any = None
    by_keyword: bool = False  # a call may give them all by name, and needs no check first

    def find(self, key: str) -> Parameter | None:
        return self.named.get(key) or next((each for each in self.named.values() if each.key == key), None)


@functools.cache
def parameters_of(function: Callable[..., Any]) -> Parameters:
    named, others, context, kind = {}, None, None, None
    declared = _signature(function).parameters
    for name, parameter in declared.items():
        hint = resolved(parameter.annotation, function)
        if parameter.kind is parameter.VAR_KEYWORD:
            others = Parameter(name, hint, EMPTY)
        elif found := context_class(hint):
            context, kind = context or name, kind or found
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            named[name] = _parameter(name, hint, parameter.default)
    has_positional_only = any(each.kind is each.POSITIONAL_ONLY for each in declared.values())
    return Parameters(named, others, context, kind, not (has_positional_only or _has_required_field(named)))


def _has_required_field(named: Mapping[str, Parameter]) -> bool:
    return any(each.fields and each.required for each in named.values())


def context_class(hint: Any) -> Any:
    classes = (each for each in (hint, *get_args(hint)) if isinstance(each, type))
    return next((each for each in classes if BaseContext in each.__mro__), None)


def resolved(annotation: Any, function: Callable[..., Any]) -> Any:
    """An annotation of `function` with no name left in quotes. It is Any where there is none."""
    if annotation is EMPTY:
        return Any
    scope = getattr(inspect.unwrap(function), "__globals__", {})
    holder = type("Holder", (), {"__annotations__": {"hint": annotation}})
    try:
        return get_type_hints(holder, scope, scope, include_extras=True)["hint"]
    except (NameError, AttributeError, SyntaxError, TypeError):  # it is imported only for type checkers
        return Any


def _is_field(value: Any) -> bool:
    return type(value).__name__ == "FieldInfo" and type(value).__module__ == "pydantic.fields"


def _parameter(name: str, hint: Any, default: Any) -> Parameter:
    if _is_field(default):
        hint, default = Annotated[hint, default], EMPTY
    fields = tuple(filter(_is_field, get_args(hint)[1:])) if get_origin(hint) is Annotated else ()
    return Parameter(name, hint, default, fields, typed_dict({name: hint}) if fields else None)


def typed_dict(hints: Mapping[str, Any]) -> Any:
    from typing_extensions import TypedDict  # pydantic refuses typing's own before Python 3.12

    return TypedDict("Arguments", dict(hints))  # type: ignore[operator]


def from_model(function: Callable[..., Any], written: Mapping[str, Any], resolve: Resolve) -> dict[str, Any]:
    """A model's arguments as the types that the function declares. Raises Invalid."""
    return _typed(function, written, lambda value, hint: adapters.convert_json(value, hint, resolve))


def from_values(
    function: Callable[..., Any], values: Mapping[str, Any], strict: bool = False
) -> dict[str, Any]:
    """Arguments that have travelled, as the types that the function declares. Raises Invalid.

    Only with `strict` must they fit a bare hint such as `int`.
    """
    return _typed(function, values, adapters.convert if strict else _checked)


def _checked(value: Any, hint: Any) -> Any:
    try:
        return adapters.convert(value, hint)
    except Invalid:
        if not adapters.is_loose(hint):
            raise
        return value  # as Python itself would pass it


def _typed(
    function: Callable[..., Any], given: Mapping[str, Any], convert: Callable[[Any, Any], Any]
) -> dict[str, Any]:
    parameters, typed = parameters_of(function), {}
    for key, value in given.items():
        found = parameters.find(key)
        name, parameter = (found.name, found) if found else (key, parameters.others)
        try:
            if parameter is None or (value is None and parameter.default is None):
                typed[name] = value
            elif parameter.holder and adapters.adapter_of(parameter.holder):
                typed[name] = convert({parameter.key: value}, parameter.holder)[name]
            else:
                typed[name] = convert(value, parameter.hint)
        except Invalid as error:
            raise Invalid(f'the argument "{key}" is not valid: {error}') from None
    for name, parameter in parameters.named.items():
        if name not in typed and parameter.default is EMPTY and not parameter.required:
            field = [field for field in parameter.fields if not field.is_required()][-1]
            typed[name] = field.get_default(call_default_factory=True, validated_data=typed)
    return typed


def bind(
    name: str,
    function: Callable[..., Any],
    positional: Sequence[Any],
    named: Mapping[str, Any],
    context: Callable[[], Any],
) -> tuple[list[Any], dict[str, Any]]:
    """The arguments of a call, with the context in its place, and by position what must be."""
    parameters, kwargs = parameters_of(function), dict(named)
    if parameters.context:
        kwargs[parameters.context] = context()
    if parameters.by_keyword and not positional:
        return [], kwargs
    waiting, args = list(positional), []
    for key, parameter in _signature(function).parameters.items():
        if parameter.kind > parameter.POSITIONAL_OR_KEYWORD:
            break
        if waiting and key != parameters.context:
            args.append(waiting.pop(0))
        elif waiting or parameter.kind is parameter.POSITIONAL_ONLY:
            if key not in kwargs and parameter.default is EMPTY:
                break
            args.append(kwargs.pop(key, parameter.default))
    args += waiting
    if _has_required_field(parameters.named):
        check_arguments(name, function, args, kwargs)  # or the Field itself would be passed as the default
    return args, kwargs


def check_arguments(
    name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> None:
    """Not before every call, for a decorator may supply some of what the signature asks for."""
    signature, named = _signature(function), parameters_of(function).named
    try:
        given = signature.bind(*args, **kwargs).arguments
        if absent := [key for key, each in named.items() if each.required and key not in given]:
            raise TypeError(f"missing a required argument: {absent[0]!r}")
    except TypeError as error:
        raise DefinitionError(
            f"the arguments do not fit {name}({', '.join(signature.parameters)}): {error}. "
            "Make `args` and the function's parameters agree."
        ) from None


def by_name(function: Callable[..., Any], positional: Sequence[Any]) -> tuple[dict[str, Any], list[Any]]:
    """Positional arguments under their parameters' names, and those that are left for *args."""
    if not positional:
        return {}, []
    kinds = _signature(function).parameters
    names = [
        key for key in parameters_of(function).named if kinds[key].kind < inspect.Parameter.VAR_POSITIONAL
    ]
    return dict(zip(names, positional, strict=False)), list(positional[len(names) :])


_signature = functools.cache(inspect.signature)
