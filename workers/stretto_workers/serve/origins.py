"""Other sites' pages may call the visitors' routes, if `[serve] origins` lists them."""

import re
from collections.abc import Sequence

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

_FOR_VISITORS = re.compile(r"/ag-ui/[^/]+|/chat/[^/]+/(?!links).+")


def is_invited(scope: Scope, origins: Sequence[str]) -> bool:
    path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
    return bool(_FOR_VISITORS.fullmatch(path)) and Headers(scope=scope).get("origin") in origins


class Origins:
    def __init__(self, app: ASGIApp, origins: Sequence[str]) -> None:
        self._app, self._origins = app, origins
        self._open = CORSMiddleware(
            app,
            allow_origins=origins,
            allow_methods=("GET", "POST"),
            allow_headers=("Authorization", "Last-Event-ID"),
            expose_headers=("Content-Disposition", "Retry-After"),
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._open if is_invited(scope, self._origins) else self._app)(scope, receive, send)
