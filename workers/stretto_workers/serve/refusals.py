"""Every error as a reply, in the shape that OpenAI's clients read."""

from http import HTTPStatus

import structlog
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.responses import Response

from stretto.config import redact
from stretto.errors import AnswerRefused, ClusterError, Overloaded, RunNotFound
from stretto_drivers.errors import PassingError, StrettoError
from stretto_drivers.serving.base import Untranslatable, error_body
from stretto_memory.codec.json_data import to_json

_STATUSES = {RunNotFound: 404, AnswerRefused: 409, Overloaded: 429, Untranslatable: 400}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}


class ErrorDetail(BaseModel):
    message: str
    type: str
    param: str | None
    code: str


class ErrorReply(BaseModel):
    error: ErrorDetail


def install(app: FastAPI) -> None:
    for kind in (HTTPException, RequestValidationError, StrettoError):
        app.add_exception_handler(kind, _reply)


async def _reply(_: Request, error: Exception) -> Response:
    status, message = described(error)
    body = error_body(message, HTTPStatus(status).name.lower(), getattr(error, "param", None), status)
    headers = getattr(error, "headers", None) or _HEADERS.get(status)
    return Response(to_json(body), status, headers, "application/json")


def described(error: Exception) -> tuple[int, str]:
    if isinstance(error, HTTPException):
        if error.detail == HTTPStatus.NOT_FOUND.phrase:  # the router's own
            return 404, "there is no such route. /openapi.json lists them, and /chat/NAME is a chat page."
        return error.status_code, error.detail
    if isinstance(error, RequestValidationError):
        problems = (f"{'.'.join(map(str, each['loc'])):.200}: {each['msg']}" for each in error.errors()[:10])
        return 422, f"{'; '.join(problems)}. /openapi.json describes the request."
    if isinstance(error, ClusterError | PassingError):  # its text names the cluster's own addresses
        structlog.get_logger().warning("request failed", error=redact(str(error)))
        return 503, "the cluster cannot be reached just now. Try again."
    return next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 422), str(error)
