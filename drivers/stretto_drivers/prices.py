"""What a call costs: by the alias's own prices, over those that the genai-prices package lists."""

import functools
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec

from stretto_drivers.model import Metered, ModelConfig

CACHE_WRITE = 1.25  # times the input price, wherever a write is billed at all
LONG_CACHE_WRITE = 2  # Anthropic's cache of an hour
BATCH_DISCOUNT = 0.5

_LISTED_AS = {"azure": "azure", "anthropic": "anthropic", "bedrock": "aws", "elevenlabs": "elevenlabs"}
# Behind a proxy, only a name that no self-hosted model has tells whose prices apply.
_MAKERS = {"openai": re.compile(r"gpt-\d|o\d|text-embedding-3"), "anthropic": re.compile("claude-")}
_THIS_HOST = re.compile(r"https?://(127\.0\.0\.1|localhost|\[::1\])")


class Prices(msgspec.Struct, frozen=True, omit_defaults=True):
    """In dollars, and for tokens by the million. None is unknown. The names are an alias's keys."""

    input_price: float | None = None
    cached_input_price: float | None = None
    cache_write_price: float | None = None
    output_price: float | None = None
    price_per_image: float | None = None
    price_per_minute: float | None = None
    price_per_character: float | None = None


def with_params(config: ModelConfig, params: Mapping[str, Any]) -> ModelConfig:
    """The alias as it is priced for a call with these params, which may ask for a dearer tier or cache."""
    priced = {name: params[name] for name in ("service_tier", "cache_control") if name in params}
    return msgspec.structs.replace(config, params=config.params | priced) if priced else config


def prices_of(config: ModelConfig, used: Metered = Metered()) -> Prices:  # noqa: B008
    """The prices of a call that uses `used`: a long prompt, a picture or sound may have dearer ones."""
    by_piece = (config.price_per_image, config.price_per_minute, config.price_per_character)
    listed = _listed(config, used) if by_piece == (None, None, None) else Prices()
    input_price = _first(config.input_price, listed.input_price)
    output_price = _first(config.output_price, listed.output_price)
    if input_price is None:
        cached = write = None
    else:
        # An alias's own input price keeps the list's proportions.
        scale = input_price / listed.input_price if listed.input_price else 0
        cached = (listed.cached_input_price or 0) * scale or input_price
        usual = LONG_CACHE_WRITE if _caches_for_an_hour(config) else CACHE_WRITE
        write = (listed.cache_write_price or 0) * scale or input_price * usual
    by_token_alone = config.speaks_realtime and None not in (input_price, output_price)
    if config.input_price is not None and config.output_price is not None:
        listed = Prices()
    return Prices(
        input_price,
        _first(config.cached_input_price, cached),
        _first(config.cache_write_price, write),
        output_price,
        config.price_per_image,
        _first(config.price_per_minute, listed.price_per_minute),
        _first(config.price_per_character, listed.price_per_character, 0 if by_token_alone else None),
    )


def dollars(config: ModelConfig, used: Metered, batch: bool = False) -> float:
    prices = prices_of(config, used)
    plain = max(0, used.input_tokens - used.cached_tokens - used.cache_write_tokens)
    by_token = (
        plain * (prices.input_price or 0)
        + used.cached_tokens * (prices.cached_input_price or 0)
        + used.cache_write_tokens * (prices.cache_write_price or 0)
        + used.output_tokens * (prices.output_price or 0)
    )
    whole = (
        by_token / 1e6
        + used.images * (prices.price_per_image or 0)
        + used.seconds * (prices.price_per_minute or 0) / 60
        + used.characters * (prices.price_per_character or 0)
    )
    return whole * (1 - batch_discount(config)) if batch else whole


def dearest(config: ModelConfig, worst: Metered) -> Metered:
    """A chat call's `worst`, with all of its input counted as the kind that costs most."""
    prices = prices_of(config, worst)
    kinds = [
        (prices.input_price or 0, {}),
        (prices.cache_write_price or 0, {"cache_write_tokens": worst.input_tokens}),
        (prices.cached_input_price or 0, {"cached_tokens": worst.input_tokens}),
    ]
    return msgspec.structs.replace(worst, **max(kinds, key=lambda kind: kind[0])[1])


def batch_discount(config: ModelConfig) -> float:
    """The share of the price that a batch saves. It is assumed only where the provider documents it."""
    if config.batch_discount is not None:
        return config.batch_discount
    documented = config.provider == "azure" or (config.provider in _MAKERS and config.base_url is None)
    return BATCH_DISCOUNT if documented else 0


def _first(*prices: float | None) -> float | None:
    for price in prices:
        if price is not None:
            return price
    return None


def _caches_for_an_hour(config: ModelConfig) -> bool:
    control = config.params.get("cache_control")
    return isinstance(control, dict) and control.get("ttl") == "1h"


def _listed(config: ModelConfig, used: Metered) -> Prices:
    entry = _entry(config.provider, config.base_url, config.model)
    if entry is None:
        return Prices()
    tier = config.params.get("service_tier")
    listed = vars(entry.get_prices(datetime.now(UTC), {"service_tier": tier} if tier else None))

    def price(*names: str, per: float = 1) -> float | None:
        found = _first(*map(listed.get, names))
        if found is None:
            return None
        tiers = [tier.price for tier in getattr(found, "tiers", ()) if used.input_tokens > tier.start]
        return float(tiers[-1] if tiers else getattr(found, "base", found)) / per

    given = "image" if used.images else "audio" if used.seconds else "text"
    made = "image" if used.images else "audio" if used.characters else "text"
    return Prices(
        price(f"input_{given}_mtok", "input_mtok"),
        price("cache_read_mtok"),
        price("cache_write_1h_mtok" if _caches_for_an_hour(config) else "cache_write_mtok"),
        price(f"output_{made}_mtok", "output_mtok"),
        price_per_minute=price("input_audio_hours", "audio_hours", per=60),
        price_per_character=price("input_mchars", per=1e6),
    )


@functools.cache
def _entry(provider: str, base_url: str | None, model: str) -> Any:
    """The model's entry in the copy of the list that is installed. Nothing is fetched."""
    places: list[tuple[str | None, str | None]] = []
    if provider in _LISTED_AS:
        places.append((_LISTED_AS[provider], None))
    elif provider == "openai" and base_url is None:
        places.append(("openai", None))
    elif provider == "openai":
        places += [] if _THIS_HOST.match(str(base_url)) else [(None, base_url)]
        places += [(maker, None) for maker, names in _MAKERS.items() if names.match(model)]
    for listed_as, address in places:
        from genai_prices.data_snapshot import get_snapshot  # slow to import

        try:
            return get_snapshot().find_provider_model(model, None, listed_as, address)[1]
        except LookupError:
            continue
    return None
