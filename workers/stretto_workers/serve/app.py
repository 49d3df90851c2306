"""The ASGI application. It keeps nothing of its own, so any number can serve one cluster."""

import contextlib
from collections.abc import AsyncIterator
from importlib.metadata import version

from fastapi import FastAPI

from stretto.client.client import ConfigSource
from stretto_workers.serve import (
    ag_ui,
    chat,
    chat_page,
    completions,
    data,
    files,
    links,
    mcp,
    refusals,
    runs,
    scores,
)
from stretto_workers.serve.backend import Backend
from stretto_workers.serve.origins import Origins


def create_app(config: ConfigSource = None) -> FastAPI:
    """For any ASGI server, or to mount in an application of your own."""
    backend = Backend(config)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await backend.close()

    # FastAPI's documentation pages load their scripts from another site.
    app = FastAPI(
        title="Stretto",
        version=version("stretto"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses={"4XX": {"model": refusals.ErrorReply, "description": "Refused"}},
    )
    app.state.backend = backend
    refusals.install(app)
    app.add_middleware(Origins, origins=backend.settings.origins)
    for module in (runs, scores, files, data, completions, mcp, ag_ui, links, chat, chat_page):
        app.include_router(module.router)

    @app.get("/healthcheck")
    async def healthcheck() -> str:
        """The process is answering. It says nothing about Redis or the workers."""
        return "OK"

    return app
