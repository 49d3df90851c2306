"""Keys, which of a provider's failures are worth another attempt, and whose fault each is.

How far a call got decides the blame. A provider that cannot be reached, or says that it is overloaded, is down.
One that has begun a reply is up, so what goes wrong after that is the request's own.
In between, and where a reply says midway that the provider is overloaded, either may be at fault.
"""

import math
import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from stretto_drivers.errors import (
    BadReply,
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
_OVERLOADED = (503, 529)
# These come as 429, but waiting does not help.
_SPENT = re.compile(r"insufficient_quota|credit_balance|spend_limit|billing_(hard_limit|not_active)")
# An error inside a reply has a code but no status. The first pattern that is found in the code gives one.
_STATUS_OF_CODE = {
    "request_too_large": 413,
    "rate_limit_(error|exceeded)": 429,
    "overloaded|service_unavailable|slow_down": 503,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "invalid|policy|filter|violation|mismatch|context|image": 400,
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


def body_error(
    who: str,
    body: Any,
    status: int | None,
    headers: Mapping[str, str],
    secret: str = "",
    *,
    begun: bool = False,
) -> StrettoError:
    """The error that a provider's JSON tells of. With no `status`, it came inside a reply."""
    if isinstance(body, dict):
        body = body.get("error") or body
    fields: dict[str, Any] = body if isinstance(body, dict) else {"message": body or ""}
    code, begun = fields.get("code"), begun or status is None
    codes = f"{code} {fields.get('type')}"
    text = str(fields.get("message") or fields.get("detail") or body or "")
    if isinstance(code, str) and code not in text:
        text = f"{text.rstrip('.')} ({code})"
    if _SPENT.search(f"{codes} {fields.get('details')}"):
        status = 402
    elif status is None and isinstance(code, int) and 400 <= code < 600:
        status = code
    elif status is None:
        status = next((known for names, known in _STATUS_OF_CODE.items() if re.search(names, codes)), 500)
    return status_error(who, status, text, headers, secret, begun=begun)


def status_error(
    who: str, status: int, text: str, headers: Mapping[str, str], secret: str = "", *, begun: bool = False
) -> StrettoError:
    """The error for an HTTP status. `headers` answers to lower-case names.

    `begun` says that the failure came inside a reply, which may have been billed.
    """
    text = " ".join((text.replace(secret, "***") if secret else text).split())[:_LONGEST_MESSAGE]
    message = f"{who} answered {status}: {text.rstrip('.') or 'no reason given'}."
    if is_too_long(status, text):
        return TooLong(f"{message} {_ADVICE[413]}", status=status, reason=text)
    if status == 429:
        return RateLimited(message, retry_after=retry_after(headers))
    if status in (408, 409, 424) or (status >= 500 and status != 501):
        if begun and status not in _OVERLOADED:
            return BadReply(message)
        kind = ProviderUnavailable if begun or status in (408, 504) else NotServed
        return kind(message, retry_after=retry_after(headers), outage=status in _OVERLOADED and not begun)
    return ProviderError(f"{message} {_ADVICE.get(status, '')}".rstrip(), status=status, reason=text)


def is_too_long(status: int | None, text: str) -> bool:
    """The words decide: llama.cpp says it with 500, and OpenAI with 429 of a request above a minute's tokens."""
    return status == 413 or bool(_TOO_LONG.search(text))


def unintelligible(who: str, why: object) -> BadReply:
    return BadReply(f"{who} sent a reply that cannot be read: {why}")


def timed_out(where: str, seconds: float, begun: bool) -> ProviderUnavailable:
    return (BadReply if begun else ProviderUnavailable)(
        f"{where} timed out. If it needs more than {seconds:g} s, raise the alias's request_timeout."
    )


def lost_connection(where: str, why: object, reached: bool, begun: bool) -> ProviderUnavailable:
    kind = BadReply if begun else ProviderUnavailable if reached else NotServed
    return kind(f"the connection to {where} failed ({why}). Check base_url, and that the server is up.")


def retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(ValueError):
            if math.isfinite(count := float(headers.get(name, ""))):
                return max(0, count * unit)
    date = parsedate_tz(headers.get("retry-after", ""))
    return max(0, mktime_tz(date) - time.time()) if date else None
