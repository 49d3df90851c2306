"""What tasks, tools and structures share: fields whose annotations say what they mean."""

import functools
from collections.abc import Iterator
from typing import Any, get_args, get_type_hints

import msgspec

from stretto.definitions.fields import Role
from stretto.templates.names import Reference
from stretto.templates.references import in_template
from stretto_drivers.model import Kind


class Definition(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, repr_omit_defaults=True):
    def __post_init__(self) -> None:
        for name, role in roles(type(self)).items():
            if role.normalise and (value := getattr(self, name)) is not None and value != () and value != {}:
                msgspec.structs.force_setattr(self, name, role.normalise(value))

    def _with_role(self, wanted: str) -> Iterator[Any]:
        leaves: list[Any] = []
        for name in _fields_with(type(self), wanted):
            _add_leaves(getattr(self, name), leaves)
        return iter(leaves)

    def _references_in(self, role: str) -> Iterator[Reference]:
        for text in self._with_role(role):
            if isinstance(text, str):
                yield from in_template(text)

    def references(self) -> Iterator[Reference]:
        """What this definition's own templates refer to, and those of its tools."""
        yield from self._references_in("template")
        for tool in self.own_tools():
            yield from tool.references()

    def own_tools(self) -> Iterator[Any]:
        return self._with_role("tool")

    def structures(self) -> Iterator[Any]:
        """The structures, or their registered names, that this runs with inputs of their own."""
        return self._with_role("structure")

    def schemas(self) -> Iterator[dict[str, Any]]:
        for name, role in roles(type(self)).items():
            if role.name == "schema" and (schema := getattr(self, name)) is not None:
                yield schema

    def functions(self) -> Iterator[str]:
        return self._with_role("function")

    def aliases(self) -> Iterator[tuple[Kind, str]]:
        """The models that this is sure to need."""
        for name, role in roles(type(self)).items():
            if role.model_kind and (value := getattr(self, name)):
                yield role.model_kind, value

    def problems(self) -> Iterator[str]:
        """What is wrong with this definition on its own. Each says how to put it right."""
        return iter(())


def _add_leaves(value: Any, leaves: list[Any]) -> None:
    if isinstance(value, (dict, list, tuple)):
        for part in value.values() if isinstance(value, dict) else value:
            _add_leaves(part, leaves)
    elif value is not None:
        leaves.append(value)


@functools.cache
def _fields_with(kind: type[Definition], role: str) -> list[str]:
    return [name for name, found in roles(kind).items() if found.name == role]


@functools.cache
def hints(kind: type[Definition]) -> dict[str, Any]:
    found = get_type_hints(kind, include_extras=True)
    return {name: found[name] for name in kind.__struct_fields__}


@functools.cache
def roles(kind: type[Definition]) -> dict[str, Role]:
    def search(hint: Any) -> Role | None:
        return hint if isinstance(hint, Role) else next(filter(None, map(search, get_args(hint))), None)

    return {name: role for name, hint in hints(kind).items() if (role := search(hint))}
