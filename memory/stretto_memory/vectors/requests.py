"""Requests to a Qdrant server, with its errors as Stretto's."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from qdrant_client import QdrantClient
from qdrant_client.common.client_exceptions import ResourceExhaustedResponse
from qdrant_client.http.exceptions import ResponseHandlingException, UnexpectedResponse

from stretto_drivers.errors import ConfigError, PassingError

T = TypeVar("T")

REQUEST_BYTES = 16 * 2**20  # half of what a server accepts by default
_PAUSES = (0.1, 0.2, 0.4, 0.8, 1.6)


def create_once(client: QdrantClient, collection: str, **config: Any) -> bool:
    """Whether the collection was missing."""

    def create() -> None:
        try:
            client.create_collection(collection, **config)
        except UnexpectedResponse as error:
            if error.status_code != 409:  # another worker made it first
                raise

    if missing := not call(lambda: client.collection_exists(collection)):
        call(create)
    return missing


def call(request: Callable[[], T]) -> T:
    """A new collection answers 500 for a moment. Wait that out here: the vectors in hand are paid for."""
    pauses = iter(_PAUSES)
    while True:
        try:
            return request()
        except ResourceExhaustedResponse as error:
            raise PassingError("Qdrant asked for fewer requests.", retry_after=error.retry_after_s) from None
        except ResponseHandlingException as error:
            raise PassingError(
                f"cannot reach Qdrant ({type(error.source).__name__}). If this lasts, check `qdrant_url`."
            ) from None
        except UnexpectedResponse as error:
            status = error.status_code or 500
            if status in (401, 403):
                raise ConfigError(
                    "Qdrant refused the API key. Put a key that may write in QDRANT_API_KEY, "
                    "or in the variable that `qdrant_api_key_env` names."
                ) from None
            if status < 500 and status not in (408, 429):
                reason = error.content.decode(errors="replace")[:300]
                raise ConfigError(f"Qdrant refused a request ({status}): {reason}") from None
            if (pause := next(pauses, None)) is None:
                raise PassingError(f"Qdrant is unavailable ({status}).") from None
            time.sleep(pause)
