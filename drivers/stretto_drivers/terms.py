"""The params that change what a call costs, under one name each, whichever provider they are for."""

from collections.abc import Mapping
from typing import Any

# Each is billed apart from the tokens: tools that the provider runs, sound, a guardrail, another model.
_EXTRAS = (
    "tools", "web_search_options", "search_parameters", "mcp_servers", "container", "plugins", "audio",
    "guardrailConfig", "models", "fallbacks", "extra_body", "bedrock_guardrail_config", "openrouter_models",
)  # fmt: skip
# A term, and the params that set it, each with the field that holds its value. A reply uses the first.
_SPELLINGS: dict[str, dict[str, str | None]] = {
    "service_tier": {
        "service_tier": None,
        "serviceTier": "type",
        "bedrock_service_tier": "type",
        "openai_service_tier": None,
        "google_cloud_service_tier": None,
    },
    "speed": {"speed": None, "performanceConfig": "latency", "anthropic_speed": None},
    "inference_geo": {"inference_geo": None},
    "cache_ttl": {
        "cache_ttl": None,
        "cache_control": "ttl",
        "prompt_cache_options": "ttl",
        "cache": "retention",
    },
}
_STANDARD = {
    "auto",
    "default",
    "standard",
    "standard_only",
    "on_demand",
    "global",
    "not_available",
    "5m",
    "30m",
}

PARAMS = frozenset({*_EXTRAS, *(name for names in _SPELLINGS.values() for name in names)})


def terms_of(params: Mapping[str, Any]) -> dict[str, str]:
    """Those that are not the standard ones. An extra has no value."""
    if PARAMS.isdisjoint(params):
        return {}
    terms = {name: "" for name in _EXTRAS if params.get(name)}
    for term, spellings in _SPELLINGS.items():
        values = (_value(params.get(name), field) for name, field in spellings.items())
        if (value := next(filter(None, values), None)) and value not in _STANDARD:
            terms[term] = value
    return terms


def _value(given: Any, field: str | None) -> str | None:
    value = given.get(field) if field and isinstance(given, dict) else given
    return value.lower() if isinstance(value, str) else None
