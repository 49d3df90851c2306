"""What a call costs: by the alias's own prices, over those that the genai-prices package lists."""

import functools
import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec

from stretto_drivers.model import Metered, ModelConfig
from stretto_drivers.terms import PARAMS, terms_of

CACHE_WRITE = 1.25  # times the input price, wherever a write is billed at all
LONG_CACHE_WRITES = {"1h": 2, "12h": 2.5}  # Anthropic's and OpenAI's
BATCH_DISCOUNT = 0.5

_LISTED_AS = {"azure": "azure", "anthropic": "anthropic", "bedrock": "aws", "elevenlabs": "elevenlabs"}
# Behind a proxy, only a name that no self-hosted model has tells whose prices apply.
_MAKERS = {"openai": re.compile(r"gpt-\d|o\d|text-embedding-3"), "anthropic": re.compile("claude-")}
_OWN_ADDRESS = re.compile(r"https://([\w-]+\.)*api\.(openai|anthropic)\.com(:443)?(/|$)", re.IGNORECASE)
# What the list does not hold: terms that multiply every price, by provider.
_FACTORS = {
    ("bedrock", "service_tier", "priority"): 1.75,
    ("bedrock", "service_tier", "flex"): 0.5,
    ("anthropic", "inference_geo", "us"): 1.1,
}
_BY_TOKEN = ("input_price", "cached_input_price", "cache_write_price", "output_price")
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
    """The alias as it is priced for a call with these params. Its own prices are those of its own params."""
    merged = config.params | {name: params[name] for name in PARAMS.intersection(params)}
    if terms_of(merged) == terms_of(config.params):
        return config
    asked = msgspec.structs.replace(config, params=merged)
    own = zip(_BY_TOKEN, _proportions(config), _proportions(asked), strict=True)
    scaled = {name: price * new / old for name, old, new in own if (price := getattr(config, name))}
    return msgspec.structs.replace(asked, **scaled)


def unpriceable(config: ModelConfig, params: Mapping[str, Any], batch: bool = False) -> str | None:
    """A term of a call with these params that may raise its price by an amount that is not known."""
    priced_by_hand = None not in (config.input_price, config.output_price)
    own = terms_of(config.params)
    for name, value in terms_of(config.params | dict(params)).items():
        if own.get(name) == value:
            known = priced_by_hand or _is_priced(config, name, value)
        else:  # a batch is billed by its alias alone
            known = not batch and _is_priced(config, name, value)
        if not (known or config.input_price == config.output_price == 0):
            return f'{name} = "{value}"' if value else name
    return None


def _is_priced(config: ModelConfig, name: str, value: str) -> bool:
    return (
        (config.provider, name, value) in _FACTORS
        or (name, value) == ("service_tier", "flex")  # it is never dearer
        or (name == "cache_ttl" and value in LONG_CACHE_WRITES)
        or any(
            each.when == {name: value} for each in getattr(_entry_of(config), "price_variants", None) or ()
        )
    )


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
        write = (listed.cache_write_price or 0) * scale or input_price * _cache_write(config)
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
    prices = prices_of(with_params(config, dict(used.terms)) if used.terms else config, used)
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
    at_maker = config.base_url is None or _OWN_ADDRESS.match(config.base_url)
    documented = config.provider == "azure" or (config.provider in _MAKERS and at_maker)
    return BATCH_DISCOUNT if documented else 0


def _first(*prices: float | None) -> float | None:
    for price in prices:
        if price is not None:
            return price
    return None


def _cache_write(config: ModelConfig) -> float:
    return LONG_CACHE_WRITES.get(terms_of(config.params).get("cache_ttl", ""), CACHE_WRITE)


def _factor(config: ModelConfig) -> float:
    return math.prod(_FACTORS.get((config.provider, *term), 1) for term in terms_of(config.params).items())


def _proportions(config: ModelConfig) -> list[float]:
    """The prices by token, or where the list has none, numbers that change with the terms as they do."""
    listed = _listed(config, Metered())
    given = listed.input_price or _factor(config)
    write = given * _cache_write(config)
    return [
        given,
        listed.cached_input_price or given,
        listed.cache_write_price or write,
        listed.output_price or given,
    ]


def _listed(config: ModelConfig, used: Metered) -> Prices:
    entry = _entry_of(config)
    if entry is None:
        return Prices()
    listed, factor = vars(entry.get_prices(datetime.now(UTC), terms_of(config.params))), _factor(config)

    def price(*names: str, per: float = 1) -> float | None:
        found = _first(*map(listed.get, names))
        if found is None:
            return None
        tiers = [tier.price for tier in getattr(found, "tiers", ()) if used.input_tokens > tier.start]
        return float(tiers[-1] if tiers else getattr(found, "base", found)) * factor / per

    ttl = terms_of(config.params).get("cache_ttl")
    given = "image" if used.images else "audio" if used.seconds else "text"
    made = "image" if used.images else "audio" if used.characters else "text"
    return Prices(
        price(f"input_{given}_mtok", "input_mtok"),
        price("cache_read_mtok"),
        price(f"cache_write_{ttl}_mtok" if ttl in LONG_CACHE_WRITES else "cache_write_mtok"),
        price(f"output_{made}_mtok", "output_mtok"),
        price_per_minute=price("input_audio_hours", "audio_hours", per=60),
        price_per_character=price("input_mchars", per=1e6),
    )


def _entry_of(config: ModelConfig) -> Any:
    return _entry(config.provider, config.base_url, config.model)


@functools.cache
def _entry(provider: str, base_url: str | None, model: str) -> Any:
    """The model's entry in the copy of the list that is installed. Nothing is fetched."""
    places: list[tuple[str | None, str | None]] = []
    if provider in _LISTED_AS:
        places.append((_LISTED_AS[provider], None))
    elif provider == "pydantic-ai":  # the list knows its names for providers
        maker, _, model = model.partition(":")
        places.append((maker, None))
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
