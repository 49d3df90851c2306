"""What every kind of model driver shares: its settings and what a call used."""

from typing import Annotated, Any, Literal

import msgspec

Kind = Literal["chat", "embedding", "rerank", "moderation", "image", "speech", "transcription"]
Strategy = Literal["native", "tool", "rule"]

Count = Annotated[int, msgspec.Meta(gt=0)]
Price = Annotated[float, msgspec.Meta(ge=0)]


class ModelConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One `[models.<alias>]` table."""

    provider: str = "openai"
    model: str = ""
    base_url: str | None = None
    api: Literal["chat", "responses", "realtime"] | None = None  # None: the one that suits the server
    api_key_env: str | None = None
    api_version: str | None = None
    region: str | None = None
    params: dict[str, Any] = {}
    options: dict[str, Any] = {}
    context_window: Count | None = None
    max_output_tokens: Count | None = None
    native_tools: bool | None = None
    structured_output_strategy: Strategy | None = None
    request_timeout: Annotated[float, msgspec.Meta(gt=0)] = 600
    trusted: bool = False
    fallback: str | None = None
    max_concurrency: Count | None = None
    requests_per_minute: Count | None = None
    tokens_per_minute: Count | None = None
    input_price: Price | None = None
    cached_input_price: Price | None = None
    cache_write_price: Price | None = None
    output_price: Price | None = None
    price_per_image: Price | None = None
    price_per_minute: Price | None = None
    price_per_character: Price | None = None
    batch_discount: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None

    @property
    def speaks_realtime(self) -> bool:
        """Whether its speech comes from OpenAI's Realtime API."""
        return self.api == "realtime" or (self.api is None and "realtime" in self.model)


class Metered(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one call used, by the provider's own count where it gives one."""

    input_tokens: int = 0
    output_tokens: int = 0
    images: int = 0
    seconds: float = 0
    characters: int = 0
    cached_tokens: int = 0  # those of the input that were read from the provider's cache
    cache_write_tokens: int = 0  # those of the input that were written to it
    reasoning_tokens: int = 0  # those of the output that the model thought in
    terms: tuple[tuple[str, str], ...] = ()  # on which the reply says that it was served, such as its tier
