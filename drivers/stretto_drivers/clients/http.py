"""Connections and errors for the OpenAI and Anthropic SDKs, which are built alike on httpx2."""

import json
import ssl
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from types import ModuleType
from typing import Any, Generic, TypeVar

import cachetools
import httpx2
import msgspec

from stretto_drivers.abort import Abort
from stretto_drivers.clients.events import data_of_events
from stretto_drivers.clients.failures import status_error, unintelligible
from stretto_drivers.clients.pace import pacing
from stretto_drivers.clients.progress import require_progress
from stretto_drivers.clients.wire import Wire
from stretto_drivers.errors import ConfigError, NotServed, ProviderError, ProviderUnavailable, StrettoError
from stretto_drivers.model import ModelConfig

Sdk = TypeVar("Sdk")
Shape = TypeVar("Shape")

_CONNECT_SECONDS = 10
_MOST_IDLE = 256
# What the SDKs tell of this machine. No provider needs it, and each header costs CPU time.
_TELEMETRY = [
    f"X-Stainless-{name}"
    for name in ("Lang", "Package-Version", "OS", "Arch", "Runtime", "Runtime-Version", "Async")
]

# An error inside a stream has a code but no status. Codes that are not here count as passing.
_STATUS_OF_CODE = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "context_length_exceeded": 400,
    "exceed_context_size_error": 400,
    "content_filter": 400,
    "bio_policy": 400,
    "misalignment_policy_violation": 400,
    "data_residency_mismatch": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}


@cachetools.cached({}, condition=threading.Condition())
def tls_context() -> ssl.SSLContext:
    # Loading the certificates is nearly all that a new client costs, so one thread does it for all.
    return httpx2.create_ssl_context()


class _Failure(msgspec.Struct):
    error: Any = None


class _Line(Generic[Sdk]):
    """An SDK client that carries one call at a time, so that its socket is known."""

    def __init__(self, build: Callable[[httpx2.Client], Sdk], direct: bool) -> None:
        self.wire = wire = Wire()
        hooks: dict[str, list[Callable[..., Any]]] = {
            "request": [lambda request: request.extensions.update(trace=wire.trace)],
            "response": [require_progress],
        }
        self.http = httpx2.Client(verify=tls_context(), trust_env=not direct, event_hooks=hooks)
        for name in ("Accept", "User-Agent"):  # the SDK sends its own, and httpx is slow to replace one
            del self.http.headers[name]
        self.sdk = build(self.http)


class HttpClient(Generic[Sdk]):
    """Any number of calls in flight, each on a kept-alive connection of its own."""

    def __init__(
        self,
        config: ModelConfig,
        module: ModuleType,
        build: Callable[..., Sdk],
        key: str | Callable[[], str],
        **arguments: Any,
    ) -> None:
        self.who = f'model "{config.model}"'
        self._module = module
        self._token = key if callable(key) else None
        self._key = "" if callable(key) else key
        self._seconds = config.request_timeout
        self._timeout = httpx2.Timeout(self._seconds, connect=min(self._seconds, _CONNECT_SECONDS))
        self._idle: deque[_Line[Sdk]] = deque()
        self.direct = host_of(config.base_url) in ("127.0.0.1", "::1", "localhost")
        self._build = lambda http: build(
            # The SDKs insist on a key, and a server that wants none ignores it.
            api_key=self.key if self._token else key or "none",
            max_retries=0,
            timeout=self._timeout,
            default_headers=dict.fromkeys(_TELEMETRY, module.omit) | (config.options.get("headers") or {}),
            http_client=http,
            **arguments,
        )

    def key(self) -> str:
        """The API key, or the token of the moment."""
        if self._token:
            self._key = self._token()
        return self._key

    def call_options(self) -> Any:
        """The SDK's `options` for a call to a model."""
        return {}

    @contextmanager
    def call(self, abort: Abort) -> Iterator[Sdk]:
        """Lend the SDK's client for one call. Read the whole reply inside the block."""
        with self._line(abort) as line:
            yield line.sdk

    @contextmanager
    def events(
        self, path: str, body: dict[str, Any], shape: type[Shape], abort: Abort, on_text: object
    ) -> Iterator[tuple[httpx2.Response, Iterator[Shape]]]:
        """Ask for a stream, and lend the response and its events. They are read as often as `on_text` needs."""
        with self._line(abort) as line:
            sdk: Any = line.sdk
            body = body | {"stream": True}
            response = sdk.post(
                path, body=body, options=self.call_options(), cast_to=httpx2.Response, stream=True
            )
            with closing(response), pacing(on_text) as line.wire.pace:
                yield response, self._decoded(response, shape)

    def _decoded(self, response: httpx2.Response, shape: type[Shape]) -> Iterator[Shape]:
        decode = msgspec.json.Decoder(shape).decode
        for data in data_of_events(response.iter_bytes()):
            if b'"error"' in data:
                self._refuse_failure(data)
            yield decode(data)

    def whole(self, response: httpx2.Response, shape: type[Shape]) -> Shape:
        self._refuse_failure(response.read())
        return msgspec.json.decode(response.content, type=shape)

    def _refuse_failure(self, data: bytes) -> None:
        if failure := msgspec.json.decode(data, type=_Failure).error:
            raise self.error(failure)

    @contextmanager
    def _line(self, abort: Abort) -> Iterator[_Line[Sdk]]:
        try:
            line = self._idle.pop()
        except IndexError:
            line = _Line(self._build, self.direct)
        try:
            with abort.closing(line.wire.cut), self._translating():
                yield line
        except BaseException:
            line.http.close()
            raise
        line.wire.pace = None
        if len(self._idle) < _MOST_IDLE:
            self._idle.append(line)
        else:
            line.http.close()

    def error(self, body: Any, response: httpx2.Response | None = None) -> StrettoError:
        """Translate an error's body, which may have come with status 200."""
        if isinstance(body, dict):
            body = body.get("error") or body
        fields: dict[str, Any] = body if isinstance(body, dict) else {"message": body or ""}
        codes = [str(fields.get("code")), str(fields.get("type"))]
        text = str(fields.get("message") or fields.get("detail") or body or "")
        begun = response is None or response.is_success
        if "insufficient_quota" in codes or "spend_limit_reached" in str(fields.get("details")):
            status = 402  # these come as 429, but waiting does not help
        elif "context_length_exceeded" in codes:
            status, text = 400, f"context_length_exceeded: {text}"
        elif response and not begun:
            status = response.status_code
        elif "image" in codes[0]:
            status = 400  # Responses has a dozen codes for an image that it cannot use
        elif isinstance(fields.get("code"), int):
            status = fields["code"]
        else:
            status = next((_STATUS_OF_CODE[code] for code in codes if code in _STATUS_OF_CODE), 500)
        return status_error(
            self.who, status, text, response.headers if response else {}, self._key, begun=begun
        )

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except (self._module.APITimeoutError, httpx2.TimeoutException) as error:
            raise _outage(error)(
                f"{self.who} at {_address(error)} timed out. "
                f"If it needs more than {self._seconds:g} s, raise the alias's request_timeout."
            ) from None
        except (self._module.APIConnectionError, httpx2.RequestError) as error:
            cause = error.__cause__ or error
            why = cause if isinstance(cause, httpx2.NetworkError) else type(cause).__name__
            raise _outage(error)(
                f"the connection to {self.who} at {_address(error)} failed ({why}). "
                "Check base_url, and that the server is up."
            ) from None
        except self._module.APIError as error:
            raise self.error(error.body, getattr(error, "response", None)) from None
        except (msgspec.DecodeError, json.JSONDecodeError, UnicodeDecodeError) as error:
            raise unintelligible(self.who, error) from None
        except UnicodeEncodeError:
            raise ProviderError(
                f"the text for {self.who} holds half of a surrogate pair. Remove it from the input."
            ) from None


def host_of(base_url: str | None) -> str | None:
    if base_url is None:
        return None
    try:
        url = httpx2.URL(base_url)
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ConfigError('an alias\'s base_url is not an address. Write it like "http://127.0.0.1:8080/v1".')
    return url.host


def _outage(error: Exception) -> type[ProviderUnavailable]:
    unreached = any(
        isinstance(each, httpx2.ConnectError | httpx2.ConnectTimeout) for each in (error, error.__cause__)
    )
    return NotServed if unreached else ProviderUnavailable


def _address(error: Any) -> str:
    return str(error.request.url.netloc.decode())
