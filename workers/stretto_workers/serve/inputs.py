"""What a served structure takes. The server imports no user's code, so the workers describe a function."""

import datetime
import functools
import uuid
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from fastapi import HTTPException

from stretto.definitions import adapters
from stretto.definitions.base import Structure
from stretto.definitions.python import PythonWorkflow
from stretto.graph.calls import Signature
from stretto_memory.values import artifacts_in
from stretto_workers.serve.backend import Backend

if TYPE_CHECKING:
    from jsonschema import ValidationError

_SCALARS: dict[str, type] = {"integer": int, "number": float, "boolean": bool}
_FORMATS: dict[str, type] = {
    "date": datetime.date,
    "date-time": datetime.datetime,
    "time": datetime.time,
    "duration": datetime.timedelta,
    "uuid": uuid.UUID,
}


def signatures(backend: Backend, structure: Structure) -> list[Signature]:
    """One for each worker that has the workflow. A graph has none, as it declares no types."""
    if not isinstance(structure, PythonWorkflow):
        return []
    return backend.catalogue().signatures(str(structure.function))


def check_types(
    backend: Backend, structure: Structure, inputs: Mapping[str, Any], args: Sequence[Any]
) -> None:
    """During a deploy, it is enough that one version of the function takes the values."""
    given = dict(zip(getattr(structure, "parameters", None) or (), args, strict=False)) | dict(inputs)
    given = {name: value for name, value in given.items() if not any(artifacts_in(value))}
    problems = [_problem(given, each.schema) for each in signatures(backend, structure)]
    if problems and all(problems):
        raise HTTPException(422, f'the inputs do not fit the workflow "{structure.name}": {problems[0]}.')


def _problem(given: dict[str, Any], schema: dict[str, Any] | None) -> str | None:
    """Which names it must and may be given is checked by every submission."""
    if schema is None:
        return None
    import jsonschema  # slow to import
    import referencing

    formats = jsonschema.FormatChecker(())
    for name, kind in _FORMATS.items():
        formats.checks(name)(functools.partial(_converts, kind=kind))
    validator = jsonschema.Draft202012Validator(
        schema | {"required": [], "additionalProperties": schema["additionalProperties"] or True},
        registry=referencing.Registry(),
        format_checker=formats,
    )
    given = {name: value for name, value in given.items() if value is not None or name in schema["required"]}
    error = jsonschema.exceptions.best_match(filter(_is_fault, validator.iter_errors(given)))
    return error and f"at {error.json_path}, {error.message[-300:]}"


def _is_fault(error: "ValidationError") -> bool:
    """A worker converts what it can, such as "5" for an `int`, so that is no fault."""
    if error.context:  # of a union
        failing = {each.relative_schema_path[0] for each in error.context if _is_fault(each)}
        return len(failing) == len(cast(list[Any], error.validator_value))
    if error.validator != "type":
        return True
    wanted = cast(dict[str, Any], error.schema)
    kind = _FORMATS.get(wanted.get("format", "")) or _SCALARS.get(str(wanted["type"]))
    return not (kind and _converts(error.instance, kind))


def _converts(value: Any, kind: type) -> bool:
    try:
        adapters.convert(value, kind)
    except adapters.Invalid:
        return False
    return True
