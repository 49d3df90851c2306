"""Long lists of roots and edges, cut up so that no script has to unpack more than a page of one."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import msgspec

from stretto.graph.rules import Edge
from stretto.ledger.schema import fields
from stretto.ledger.schema.rows import ScopeSpec

PAGE = 200


def page_roots(spec: ScopeSpec) -> tuple[ScopeSpec, dict[str, bytes]]:
    """`spec` with the first page of its roots, and the run's data that holds the others."""
    later = _later(spec.roots, partial(fields.roots, spec.graph))
    return msgspec.structs.replace(spec, roots=spec.roots[:PAGE], pages=len(later) or None), later


def page_edges(path: str, edges: Sequence[Edge]) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The part of a request that `follow_edges` reads, and the run's data that holds the other pages."""
    if len(edges) <= PAGE:
        return {"edges": edges}, {}
    later = _later(edges, partial(fields.edges, path))
    return {"edges": edges[:PAGE], "pages": len(later)}, later


def _later(entries: Sequence[Any], field: Callable[[int], str]) -> dict[str, bytes]:
    return {
        field(first // PAGE): msgspec.msgpack.encode(entries[first : first + PAGE])
        for first in range(PAGE, len(entries), PAGE)
    }
