"""What a signal's sender and the step that takes it both check."""

from typing import Any


def misfit(value: Any, schema: dict[str, Any] | None) -> str | None:
    """Why the value does not fit the JSON Schema, if it does not."""
    if schema is None:
        return None
    import jsonschema  # slow to import
    import referencing

    kind = jsonschema.validators.validator_for(schema)
    # With no registry of its own, a validator fetches any URL that a "$ref" names.
    validator = kind(schema, registry=referencing.Registry(), format_checker=kind.FORMAT_CHECKER)
    error = jsonschema.exceptions.best_match(validator.iter_errors(value))
    return error and f"at {error.json_path}, {error.message[-300:]}"
