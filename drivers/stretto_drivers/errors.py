"""The root of every Stretto error, and what a driver may raise."""

import difflib
from collections.abc import Iterable


class StrettoError(Exception):
    """Base of every error that Stretto raises."""


class ConfigError(StrettoError):
    """The configuration or the installation lacks something, or is wrong."""


class PassingError(StrettoError):
    """A fault that may go away. The ledger retries the step, no sooner than `retry_after` seconds."""

    def __init__(self, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class ProviderError(StrettoError):
    """A provider turned the call down, and would do so again."""

    def __init__(self, *args: object, status: int | None = None, reason: str = "") -> None:
        super().__init__(*args)
        self.status = status  # of the HTTP response, if there was one
        self.reason = reason  # in the provider's own words


class TooLong(ProviderError):
    """A request holds more than the model, or the account, takes in one call."""


class ProviderUnavailable(PassingError):
    """A call failed in a way that may pass. It may have been billed.

    Unless it is plainly an `outage`, the request may be the cause, and counts once towards the circuit breaker.
    """

    outage = False

    def __init__(self, message: str, *, retry_after: float | None = None, outage: bool | None = None) -> None:
        super().__init__(message, retry_after=retry_after)
        self.outage = self.outage if outage is None else outage


class BadReply(ProviderUnavailable):
    """A provider began a reply, which broke off or cannot be used. It never counts towards the circuit breaker."""


class NotServed(ProviderUnavailable):
    """A provider could not be reached, or turned the call away before it began. It did not bill it."""

    outage = True


class RateLimited(NotServed):
    """A provider asked for fewer calls. It did not bill this one."""


class Aborted(StrettoError):
    """The step was cancelled, timed out or lost its lease while it was working."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error about an unknown name, or nothing."""
    by_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_case, n=1)
    return f' Did you mean "{by_case[close[0]]}"?' if close else ""
