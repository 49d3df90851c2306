"""Which class serves which provider, and the aliases that work with nothing configured."""

import pkgutil
from collections.abc import Mapping
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from stretto_drivers.errors import ConfigError, suggest
from stretto_drivers.local.defaults import LOCAL_MODELS
from stretto_drivers.model import Kind, ModelConfig

ENTRY_POINTS = "stretto.drivers"

DRIVERS: dict[tuple[str, str], str] = {
    ("openai", "chat"): "stretto_drivers.chat.openai:open_chat",
    ("openai", "embedding"): "stretto_drivers.embedding.openai:OpenAIEmbedding",
    ("openai", "moderation"): "stretto_drivers.embedding.openai:OpenAIModeration",
    ("azure", "chat"): "stretto_drivers.chat.openai:open_chat",
    ("azure", "embedding"): "stretto_drivers.embedding.openai:OpenAIEmbedding",
    ("anthropic", "chat"): "stretto_drivers.chat.anthropic:AnthropicChat",
    ("bedrock", "chat"): "stretto_drivers.chat.bedrock:BedrockChat",
    ("bedrock", "embedding"): "stretto_drivers.embedding.bedrock:BedrockEmbedding",
    ("pydantic-ai", "chat"): "stretto_drivers.chat.pydantic_ai:PydanticAIChat",
    ("local", "chat"): "stretto_drivers.chat.local:LocalChat",
    ("local", "embedding"): "stretto_drivers.embedding.local:LocalEmbedding",
    ("local", "rerank"): "stretto_drivers.embedding.local:LocalRerank",
    ("openai", "image"): "stretto_drivers.image.openai:OpenAIImage",
    ("azure", "image"): "stretto_drivers.image.openai:OpenAIImage",
    ("bedrock", "image"): "stretto_drivers.image.bedrock:BedrockImage",
    ("openai", "speech"): "stretto_drivers.audio.openai:open_speech",
    ("azure", "speech"): "stretto_drivers.audio.openai:open_speech",
    ("elevenlabs", "speech"): "stretto_drivers.audio.elevenlabs:ElevenLabsSpeech",
    ("polly", "speech"): "stretto_drivers.audio.polly:PollySpeech",
    ("local", "speech"): "stretto_drivers.audio.piper:PiperSpeech",
    ("openai", "transcription"): "stretto_drivers.audio.openai:OpenAITranscription",
    ("azure", "transcription"): "stretto_drivers.audio.openai:OpenAITranscription",
    ("local", "transcription"): "stretto_drivers.audio.whisper:WhisperTranscription",
}

# Where OpenTelemetry's conventions have another name for a provider
TELEMETRY_NAMES = {"azure": "azure.ai.openai", "bedrock": "aws.bedrock"}


def open_driver(kind: Kind, config: ModelConfig, home: Path) -> Any:
    """Build the driver of `kind` for one alias. It is safe to share between threads: keep it."""
    target = DRIVERS.get((config.provider, kind)) or _from_entry_points(config.provider, kind)
    if config.provider == "anthropic":
        _require("anthropic", "anthropic", "the anthropic provider")
    if config.provider == "pydantic-ai":
        _require("pydantic_ai", "pydantic-ai", "the pydantic-ai provider")
    if config.provider == "local" and (local := LOCAL_MODELS.get(kind)):
        _require(local.module, local.extra, f"a local {kind} model")
        config = msgspec.structs.replace(config, model=config.model or local.model)
    if not config.model and (config.provider, kind) in DRIVERS:
        raise ConfigError(
            f'an alias of provider "{config.provider}" names no model. Add model = "..." to it.'
        )
    try:
        build = pkgutil.resolve_name(target)
    except (ImportError, AttributeError) as error:
        raise ConfigError(
            f'the {kind} driver of provider "{config.provider}" ({target}) cannot be loaded: {error}. '
            "Install what it needs on this worker."
        ) from error
    driver = build(config, home)
    if kind == "chat" and config.structured_output_strategy:
        driver.strategy = config.structured_output_strategy
    return driver


def with_defaults(models: Mapping[str, ModelConfig]) -> dict[str, ModelConfig]:
    """Add a local model under each standard alias that is not configured, if its extra is installed."""
    defaults = {
        local.alias: ModelConfig(
            provider="local",
            model=local.model,
            trusted=True,
            input_price=0,
            output_price=0,
            price_per_minute=0,
            price_per_character=0,
        )
        for local in LOCAL_MODELS.values()
        if local.alias and find_spec(local.module)
    }
    return defaults | dict(models)


def _require(module: str, extra: str, what: str) -> None:
    if not find_spec(module):
        raise ConfigError(
            f'{what} needs the "{extra}" extra. In Stretto\'s checkout, run: pip install ".[{extra}]"'
        )


def _from_entry_points(provider: str, kind: Kind) -> str:
    added = entry_points(group=ENTRY_POINTS)
    for point in added.select(name=f"{provider}.{kind}"):
        return f"{point.module}:{point.attr}"
    known = {*DRIVERS, *(point.name.rpartition(".")[::2] for point in added)}
    providers = {name for name, _ in known}
    able = ", ".join(sorted(name for name, offered in known if offered == kind))
    if provider in providers:
        raise ConfigError(f'provider "{provider}" has no {kind} models. Use one of: {able}.')
    hint = suggest(provider, providers) or (
        f' Use one of: {able}. For an OpenAI-compatible server, set provider = "openai" and base_url.'
    )
    raise ConfigError(f'unknown provider "{provider}".{hint}')
