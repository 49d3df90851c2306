"""What a step and the courier tell each other through the step's journal."""

from typing import Any

import msgspec

from stretto.ledger.schema.batches import Lane
from stretto_drivers.clients.failures import is_too_long
from stretto_drivers.errors import NotServed, ProviderError, TooLong
from stretto_drivers.model import ModelConfig
from stretto_workers.step.journal import fingerprint


class Queued(msgspec.Struct, tag="queued"):
    item: str
    body: bytes


class Answered(msgspec.Struct, tag="answered"):
    """The reply, which has been charged."""

    body: dict[str, Any]
    bound: int | None  # the output tokens that the budget allowed it


class Failed(msgspec.Struct, tag="failed"):
    message: str
    transient: bool
    status: int | None = None  # with `reason`, as the provider refused it
    reason: str = ""

    def error(self) -> NotServed | ProviderError:
        if self.transient:
            return NotServed(self.message)
        kind = TooLong if is_too_long(self.status, self.reason) else ProviderError
        return kind(self.message, status=self.status, reason=self.reason)


def read_entry(value: Any) -> Queued | Answered | Failed:
    entry: Queued | Answered | Failed = msgspec.convert(value, Queued | Answered | Failed)
    return entry


def account_of(config: ModelConfig) -> str:
    """Workers may give one alias different providers, and must not send each other's requests."""
    return fingerprint(config.provider, config.base_url, config.api_key_env)


def lane_of(alias: str, config: ModelConfig, path: str) -> Lane:
    return Lane(alias, account_of(config), path, config.model)
