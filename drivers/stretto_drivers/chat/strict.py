"""JSON Schema as providers' strict modes take it.

An adapted schema only guides the model. The caller validates the reply against the original.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from stretto_drivers.chat.common import as_json

Schema = dict[str, Any]

_SHAPE = {"type", "enum", "const", "$ref", "anyOf"}
_KEPT = _SHAPE | {"description", "title"}
_UNSUPPORTED = {"allOf", "not", "if", "patternProperties", "prefixItems", "dependentSchemas"}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_TYPE_OF = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


class Dialect(NamedTuple):
    all_required: bool  # so an optional field is sent as one that may be null
    limits: frozenset[str]  # the constraints that it enforces; others are put in words
    recursion: bool = True
    loose_mode: bool = True  # it also takes a schema as a mere guide
    most_unions: float = math.inf  # fields of several types, in the whole schema
    most_optional: float = math.inf


OPENAI = Dialect(
    all_required=True,
    limits=frozenset(
        {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems"}
    ),
)
ANTHROPIC = Dialect(
    all_required=False,
    limits=frozenset(),
    recursion=False,
    loose_mode=False,
    most_unions=16,
    most_optional=24,
)


class _Inexpressible(Exception):
    pass


def strict_schema(schema: Schema, dialect: Dialect) -> Schema | None:
    """`schema` in the dialect, or None if that would rule out what it is meant to hold (a free-form dict)."""
    if not dialect.recursion and _is_recursive(schema):
        return None
    try:
        definitions = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
        adapted = _adapt(resolved(schema, schema) | definitions, dialect)
    except _Inexpressible:
        return None
    fields = list(_all_fields(adapted))
    unions = sum("anyOf" in field or isinstance(field.get("type"), list) for field, _ in fields)
    optional = sum(not required for _, required in fields)
    return adapted if unions <= dialect.most_unions and optional <= dialect.most_optional else None


def _all_fields(node: Schema) -> Iterator[tuple[Schema, bool]]:
    """Those of an adapted schema, at any depth, each with whether it is required."""
    fields = node.get("properties", {})
    yield from ((field, name in node.get("required", ())) for name, field in fields.items())
    named = (inner for key in ("properties", "$defs", "definitions") for inner in node.get(key, {}).values())
    for inner in (*named, *node.get("anyOf", ()), *([node["items"]] if "items" in node else ())):
        yield from _all_fields(inner)


def without_placeholders(text: str, schema: Schema) -> str:
    """Take out the nulls that stood for optional fields left out."""
    try:
        value = msgspec.json.decode(text)
    except msgspec.DecodeError:
        return text
    pruned = _prune(value, schema, schema)
    return text if pruned == value else as_json(pruned)


def _is_recursive(root: Schema) -> bool:
    sound: set[str] = set()

    def loops(node: Any, within: tuple[str, ...]) -> bool:
        if isinstance(node, list):
            return any(loops(part, within) for part in node)
        if not isinstance(node, dict):
            return False
        reference = node.get("$ref")
        if isinstance(reference, str) and reference.startswith("#") and reference not in sound:
            if reference in within or loops(resolved(node, root), (*within, reference)):
                return True
            sound.add(reference)
        return loops(list(node.values()), within)

    return loops(root, ())


def _adapt(node: Any, dialect: Dialect) -> Schema:
    if not isinstance(node, dict) or node.keys() & _UNSUPPORTED:
        raise _Inexpressible
    rest = {"anyOf" if key == "oneOf" else key: value for key, value in node.items()}
    out = {key: rest.pop(key) for key in list(rest) if key in _KEPT or key in dialect.limits}
    if "$ref" in out:
        return {"$ref": out["$ref"]}  # it may have no siblings
    if "properties" in rest:
        out.setdefault("type", "object")
    if not out.keys() & _SHAPE:
        raise _Inexpressible
    if "anyOf" in out:
        out["anyOf"] = [_adapt(option, dialect) for option in out["anyOf"]]
    elif "type" not in out:
        types = sorted({_TYPE_OF.get(type(value), "") for value in out.get("enum", [out.get("const")])})
        if "" in types:
            raise _Inexpressible
        out["type"] = types[0] if len(types) == 1 else types
    for key in ("$defs", "definitions"):
        if key in rest:
            out[key] = {name: _adapt(inner, dialect) for name, inner in rest.pop(key).items()}
    if "array" in out.get("type", ""):
        out["items"] = _adapt(rest.pop("items", None), dialect)
    if "object" in out.get("type", ""):
        if isinstance(rest.pop("additionalProperties", None), dict) or "properties" not in rest:
            raise _Inexpressible
        out |= _fields(rest.pop("properties"), rest.pop("required", []), dialect)
    if rest.get("format") in _FORMATS:
        out["format"] = rest.pop("format")
    if notes := {key: value for key, value in rest.items() if key[0] != "$" and key != "discriminator"}:
        out["description"] = f"{out.get('description', '')} {as_json(notes)}".strip()
    return out


def _fields(properties: Schema, required: list[str], dialect: Dialect) -> Schema:
    fields = {name: _adapt(inner, dialect) for name, inner in properties.items()}
    if dialect.all_required:
        for name in fields.keys() - required:
            if not _nullable(fields[name]):
                fields[name] = {"anyOf": [fields[name], {"type": "null"}]}
        required = list(fields)
    return {"properties": fields, "required": required, "additionalProperties": False}


def _options(node: Schema) -> list[Schema]:
    return [*node.get("anyOf", ()), *node.get("oneOf", ())]


def _nullable(node: Schema) -> bool:
    return (
        "null" in node.get("type", "") or None in node.get("enum", ()) or any(map(_nullable, _options(node)))
    )


def resolved(node: Schema, root: Schema) -> Schema:
    if not str(node.get("$ref")).startswith("#"):
        return node
    target = root
    for part in node["$ref"].split("/")[1:]:
        target = target.get(part, {})
    return target


def _prune(value: Any, node: Schema, root: Schema) -> Any:
    node = resolved(node, root)
    for option in _options(node):
        value = _prune(value, option, root)
    if isinstance(value, list) and "items" in node:
        return [_prune(item, node["items"], root) for item in value]
    fields = node.get("properties", {})
    # A strict reply has every field of its object, which tells the members of a union apart.
    if isinstance(value, dict) and value.keys() == fields.keys():
        return {
            name: _prune(inner, fields[name], root)
            for name, inner in value.items()
            if inner is not None
            or name in node.get("required", ())
            or _nullable(resolved(fields[name], root))
        }
    return value
