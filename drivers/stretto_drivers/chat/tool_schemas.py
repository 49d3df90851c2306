"""A tool's schema as providers take it: an object at the root, with no choice between shapes there."""

from typing import Any

from msgspec.structs import replace

from stretto_drivers.chat.base import ToolSpec
from stretto_drivers.chat.common import as_json
from stretto_drivers.chat.strict import Schema, resolved

_REFUSED_AT_ROOT = ("oneOf", "anyOf", "allOf", "not", "enum", "const", "$ref")
_DEEPEST = 8  # a shape may refer to itself


def with_plain_root(tool: ToolSpec) -> ToolSpec:
    """Offers the fields of every shape, and puts the rule in words. The tool still checks its arguments."""
    root = tool.parameters
    rule = {name: root[name] for name in _REFUSED_AT_ROOT if name in root}
    if not rule and root.get("type") == "object":
        return tool
    choices, required = _fields(root, root, _DEEPEST)
    fields = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in choices.items()}
    plain = {name: value for name, value in root.items() if name not in rule}
    plain |= {"type": "object", "properties": fields, "required": sorted(required & fields.keys())}
    told = f"\n\nThe arguments must also fit this JSON Schema: {as_json(rule)}" if rule else ""
    return replace(tool, description=(tool.description + told).lstrip(), parameters=plain)


def _fields(node: Any, root: Schema, depth: int) -> tuple[dict[str, list[Any]], set[str]]:
    """What each field may be in any of the node's shapes, and the fields that all of them require."""
    if not (isinstance(node, dict) and depth):
        return {}, set()
    choices = {name: [schema] for name, schema in node.get("properties", {}).items()}
    required = set(node.get("required", ()))
    each_of = [*node.get("allOf", ()), *([resolved(node, root)] if "$ref" in node else ())]
    for group in (node.get("oneOf"), node.get("anyOf"), *([part] for part in each_of)):
        shapes = [_fields(shape, root, depth - 1) for shape in group or ()]
        required |= set.intersection(*(needed for _, needed in shapes)) if shapes else set()
        for name, schemas in (field for fields, _ in shapes for field in fields.items()):
            known = choices.setdefault(name, [])
            known += [schema for schema in schemas if schema not in known]
    return choices, required
