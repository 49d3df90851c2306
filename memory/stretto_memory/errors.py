"""Errors of storage."""

from collections.abc import Sequence

from stretto_drivers.errors import StrettoError


class NotInMemory(StrettoError):
    """A namespace or an artifact is not there, or was not given to this run."""


class OtherModel(StrettoError):
    """A collection's vectors are another model's. `aliases` are those that it has had, the present one last."""

    def __init__(self, message: str, aliases: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.aliases = aliases


class LimitExceeded(StrettoError):
    """Something is larger than a stated limit."""


class Unreadable(StrettoError):
    """A file is not what its name says, is ambiguous, or holds no text."""


class NeedsOcr(Unreadable):
    """A file holds a scan, and the extra that reads scans is not installed."""
