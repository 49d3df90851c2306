"""The chat page's own files."""

from importlib.resources import files

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import HTMLResponse

from stretto_workers.serve.limits import LimitedRoute

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data: blob:; "
    "base-uri 'none'; form-action 'none'"
)
_TYPES = {"js": "text/javascript", "css": "text/css"}
_static = {each.name: each for each in (files(__package__) / "static").iterdir()}

router = APIRouter(route_class=LimitedRoute, tags=["chat"])


@router.get("/chat/{structure}", response_class=HTMLResponse)
def page(structure: str) -> HTMLResponse:
    """The same for every name. It holds nothing until a link's token has been accepted."""
    headers = {
        "Content-Security-Policy": _POLICY,
        "Referrer-Policy": "no-referrer",
        "X-DNS-Prefetch-Control": "off",
    }
    return HTMLResponse(_static["chat.html"].read_bytes(), headers=headers)


@router.get("/static/{name}", include_in_schema=False)
def asset(name: str) -> Response:
    if name not in _static or not (kind := _TYPES.get(name.rpartition(".")[2])):
        raise HTTPException(404)
    return Response(_static[name].read_bytes(), media_type=kind)
