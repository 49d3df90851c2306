"""Logging for Stretto's own processes: structlog, with secrets struck from every line."""

import logging
import os
import sys
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec
import structlog

from stretto.config import Config, redact
from stretto.ledger.connection.url import parse_redis_url

_SECRET_ENDINGS = ("API_KEY", "SECRET", "SECRET_ACCESS_KEY", "TOKEN", "PASSWORD")
# At DEBUG these print request bodies and headers, so prompts and keys.
_CHATTY = (
    "anthropic", "boto3", "botocore", "celery", "httpcore", "httpcore2", "httpx", "httpx2", "kombu", "mcp",
    "openai", "s3transfer", "trafilatura", "urllib3",
)  # fmt: skip


def scrubber(config: Config) -> Callable[[str], str]:
    """A function that hides this process's passwords and keys in a text."""
    names = {model.api_key_env for model in config.models.values()}
    names |= {remote.api_key_env for remote in config.remotes.values()}
    names |= {config.qdrant_api_key_env, *config.allowed_secrets}
    found = {value for name, value in os.environ.items() if name in names or name.endswith(_SECRET_ENDINGS)}
    url = parse_redis_url(config.redis)
    password = urlsplit(url.plain).password or ""
    found.add(url.password or "")
    # Striking out a very short one would garble ordinary words.
    secrets = sorted((s for s in {*found, password, unquote(password)} if len(s) >= 6), key=len, reverse=True)

    def scrub(text: str) -> str:
        for secret in secrets:
            text = text.replace(secret, "***")
        return redact(text) if "://" in text else text

    return scrub


def configure(config: Config) -> None:
    level = logging.getLevelNamesMapping()[config.log_level.upper()]
    as_json = config.log_format == "json" or (config.log_format == "auto" and not sys.stderr.isatty())
    render: Any = (
        structlog.processors.JSONRenderer(lambda line, **_: msgspec.json.encode(line, enc_hook=repr).decode())
        if as_json
        else structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty())
    )
    scrub = scrubber(config)
    processors: list[Any] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
        render,
        lambda _logger, _method, line: scrub(line),
    ]
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler(sys.stderr)
    formatter = structlog.stdlib.ProcessorFormatter
    handler.setFormatter(formatter(processors=[formatter.remove_processors_meta, *processors]))
    logging.basicConfig(handlers=[handler], level=level, force=True)
    for name in _CHATTY:
        logging.getLogger(name).setLevel(max(level, logging.WARNING))
