"""/mcp: a key's way to the served structures as MCP tools, over streamable HTTP. It keeps no session."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, HTTPException, Request, Response

from stretto_workers.serve.access import Keyed
from stretto_workers.serve.limits import LimitedRoute

router = APIRouter(route_class=LimitedRoute, tags=["MCP"])


@router.post("/mcp")
async def mcp(caller: Keyed, message: Annotated[dict[str, Any], Body()], request: Request) -> Response:
    """One JSON-RPC message of the Model Context Protocol."""
    try:
        from stretto_workers.serve.mcp_tools import Exchange
    except ImportError:
        raise HTTPException(404, 'serving MCP needs the extra "mcp": pip install ".[mcp]"') from None
    caller.hold_stream()
    return Exchange(caller, await request.body())
