"""The boto3 client for Amazon's model services. botocore signs and parses, and the loop does the sending."""

import io
import json
import os
import queue
import ssl
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

import boto3
import botocore.session
import msgspec
from botocore import awsrequest, eventstream, exceptions, parsers
from botocore.config import Config
from yarl import URL

from stretto_drivers.abort import Abort
from stretto_drivers.clients import loop
from stretto_drivers.clients.failures import status_error, unintelligible
from stretto_drivers.clients.transport import Response, Transport
from stretto_drivers.errors import ConfigError, NotServed, ProviderError, StrettoError
from stretto_drivers.model import ModelConfig

Shape = TypeVar("Shape")

_call: ContextVar[tuple[Abort, ExitStack]] = ContextVar("call")

# For errors inside a stream, which have no status, and those whose status misleads.
_STATUS_OF_CODE = {
    "throttlingexception": 429,
    "servicequotaexceededexception": 429,
    "validationexception": 400,
    "serviceunavailableexception": 503,
}


class _Body(io.RawIOBase):
    """A response as botocore reads one, in the calling thread, while the loop receives it."""

    def __init__(self) -> None:
        self._arrived: queue.SimpleQueue[Response | bytes | Future[Response]] = queue.SimpleQueue()
        self._rest = memoryview(b"")

    def receive(self, head: Response) -> Callable[[bytes], None]:
        self._arrived.put(head)
        return self._arrived.put

    def end(self, exchange: Future[Response]) -> None:
        self._arrived.put(exchange)

    def next(self) -> Any:
        """The head, then each piece, and then b"" for ever. It raises what the exchange did."""
        if isinstance(found := self._arrived.get(), Future):
            self.end(found)
            return found.result().content
        return found

    def stream(self) -> Iterator[bytes]:
        return iter(self.next, b"")

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(self.next())
        count = min(len(buffer), len(rest))
        buffer[:count], self._rest = rest[:count], rest[count:]
        return count

    def read(self, size: int | None = -1) -> bytes:
        return super().read(-1 if size is None else size) or b""


def _require_object(response_dict: dict[str, Any], **_: Any) -> None:
    """botocore's parser fails with an AttributeError on any other JSON."""
    if response_dict["status_code"] == 200:
        msgspec.json.decode(response_dict["body"], type=dict)


class AwsClient:
    def __init__(self, config: ModelConfig, service: str = "bedrock-runtime") -> None:
        self.who = f'model "{config.model}"'
        self._model = config.model
        settings, core = Config(retries={"total_max_attempts": 1}), botocore.session.Session()
        try:
            profile = config.options.get("profile")
            session = boto3.Session(botocore_session=core, profile_name=profile, region_name=config.region)
            self._client = session.client(service, endpoint_url=config.base_url, config=settings)
            bundle = core.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE")
            tls = ssl.create_default_context(cafile=bundle) if bundle else None
        except exceptions.NoRegionError:
            raise ConfigError(f'{self.who} has no AWS region. Add region = "..." to its alias.') from None
        except (exceptions.BotoCoreError, ValueError, OSError) as error:
            raise ConfigError(f"{self.who}: {error}. Check the alias and the AWS configuration.") from None
        self._transport = Transport(self.who, config.request_timeout, tls)
        self._client.meta.events.register("before-send", self._send)
        self._client.meta.events.register("before-parse.bedrock-runtime.Converse", _require_object)

    @contextmanager
    def call(self, abort: Abort) -> Iterator[Any]:
        """Lend the boto3 client for one call. Read the whole reply inside the block."""
        with self._translating(), ExitStack() as exchanges:  # a reply left half read must not go on
            exchanges.callback(_call.reset, _call.set((abort, exchanges)))
            yield self._client

    def _send(self, request: awsrequest.AWSPreparedRequest, **_: Any) -> awsrequest.AWSResponse:
        (abort, exchanges), body = _call.get(), _Body()
        headers = {
            name: text.decode() if isinstance(text, bytes) else text for name, text in request.headers.items()
        }
        headers.setdefault("Accept-Encoding", "identity")  # botocore checks a body's length
        url = URL(request.url, encoded=True)  # as it was signed
        work = partial(self._transport.exchange, request.method, url, headers, request.body, body.receive)
        exchanges.enter_context(loop.started(work, abort)).add_done_callback(body.end)
        head = body.next()
        return awsrequest.AWSResponse(request.url, head.status, head.headers.items(), body)

    def invoke(self, body: dict[str, Any], shape: type[Shape], abort: Abort) -> tuple[Shape, int]:
        """Call Bedrock's InvokeModel with JSON. Gives the reply, and the input tokens it was billed for."""
        with self.call(abort) as client:
            response = client.invoke_model(
                modelId=self._model,
                body=json.dumps(body),
                contentType="application/json",
                accept="application/json",
            )
            tokens = response["ResponseMetadata"]["HTTPHeaders"].get("x-amzn-bedrock-input-token-count", 0)
            return msgspec.json.decode(response["body"].read(), type=shape), int(tokens)

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except exceptions.ClientError as error:
            raise self._refused(error.response) from None
        except exceptions.ParamValidationError as error:
            raise ProviderError(
                f"the request for {self.who} is not valid. Check its params. {error}"
            ) from None
        except (
            exceptions.ConnectionError,
            exceptions.HTTPClientError,
            exceptions.CredentialRetrievalError,
        ) as error:
            raise NotServed(
                f"the credentials for {self.who} could not be fetched ({type(error).__name__}). Check the network."
            ) from None
        except exceptions.BotoCoreError as error:
            raise ConfigError(
                f"{self.who}: {error}. Give this worker AWS credentials: a role, AWS_PROFILE, "
                "or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            ) from None
        except (
            msgspec.DecodeError,
            UnicodeDecodeError,
            eventstream.ParserError,
            parsers.ResponseParserError,
        ) as error:
            raise unintelligible(self.who, error) from None

    def _refused(self, response: dict[str, Any]) -> StrettoError:
        error, meta = response.get("Error", {}), response.get("ResponseMetadata", {})
        code = error.get("Code") or ""
        status = _STATUS_OF_CODE.get(code.lower()) or meta.get("HTTPStatusCode", 500)
        # A signature error goes on to quote the signed headers, the session token among them.
        text = (error.get("Message") or "").partition("\n")[0]
        return status_error(self.who, status, f"{code}: {text}", meta.get("HTTPHeaders", {}), begun=not meta)
