"""Keys, and which of a provider's failures are worth another attempt."""

import math
import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

from stretto_drivers.errors import (
    ConfigError,
    NotServed,
    ProviderError,
    ProviderUnavailable,
    RateLimited,
    StrettoError,
    TooLong,
)

_LONGEST_MESSAGE = 600
_ADVICE = {
    401: "Check the alias's key.",
    402: "Check the account's billing.",
    403: "Check that the key may use this model.",
    404: "Check the alias's model and base_url.",
    413: "Send less in one call.",
}
_TOO_LONG = re.compile(
    r"context[ _](length|size|window)[ _](has been |was )?exceeded|exceed_context_size"
    r"|maximum (context|prompt) length|too large for model|too many (input|total text) (tokens|bytes)"
    r"|(exceeds?|larger than|longer than)\b.{0,60}\b(context (window|size|length|limit)|model length)"
    r"|(prompt|input|request)( \(\d+ tokens\))? (is )?too (long|large)"
    r"|input token count.{0,30} exceeds|input tokens exceed",
    re.IGNORECASE,
)


def read_key(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if key and key.isascii() and key.isprintable():
        return key
    if key:
        raise ConfigError(f"{variable} holds characters that no API key has. Copy the key again.")
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*|[a-z_]+", variable):
        # It may be the key itself, so it is not repeated.
        raise ConfigError(
            "api_key_env names no variable that is set. Give it the variable's name, not the key."
        )
    raise ConfigError(
        f"the environment variable {variable} is not set on this worker. "
        "Put the API key in it, or name another variable with api_key_env."
    )


def status_error(
    who: str, status: int, text: str, headers: Mapping[str, str], secret: str = "", *, begun: bool = False
) -> StrettoError:
    """The error for an HTTP status. `headers` answers to lower-case names.

    `begun` says that the failure came inside a reply, which may have been billed.
    """
    text = " ".join((text.replace(secret, "***") if secret else text).split())[:_LONGEST_MESSAGE]
    message = f"{who} answered {status}: {text.rstrip('.') or 'no reason given'}."
    # The words decide: llama.cpp says this with 500, and OpenAI with 429 of a request above a minute's tokens.
    if status == 413 or _TOO_LONG.search(text):
        return TooLong(f"{message} {_ADVICE[413]}", status=status, reason=text)
    if status == 429:
        return RateLimited(message, retry_after=retry_after(headers))
    if status in (408, 409, 424) or (status >= 500 and status != 501):
        kind = ProviderUnavailable if begun or status in (408, 504) else NotServed
        return kind(message, retry_after=retry_after(headers))
    return ProviderError(f"{message} {_ADVICE.get(status, '')}".rstrip(), status=status, reason=text)


def unintelligible(who: str, why: object) -> ProviderUnavailable:
    return ProviderUnavailable(f"{who} sent a reply that cannot be read: {why}")


def retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(ValueError):
            if math.isfinite(count := float(headers.get(name, ""))):
                return max(0, count * unit)
    date = parsedate_tz(headers.get("retry-after", ""))
    return max(0, mktime_tz(date) - time.time()) if date else None
