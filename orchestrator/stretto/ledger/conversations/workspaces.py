"""Which version of a workspace is the current one. The files are in the blob store."""

import secrets
from collections.abc import Mapping
from typing import Literal

import msgspec

from stretto.ledger.connection.connection import Connection
from stretto.ledger.protocol import Attempt, Result
from stretto.ledger.schema import fields


class WorkspaceRow(msgspec.Struct, frozen=True):
    """A workspace as it was at some time."""

    folder: str  # of its conversation or its run, in the blob store
    version: str | None = None  # None while it is empty


class Saved(Result):
    outcome: Literal["ok", "stale", "changed"]


class WorkspaceVersions:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def save(
        self,
        attempt: Attempt,
        owner: str,
        conversation: str | None,
        before: WorkspaceRow,
        after: WorkspaceRow,
        journalled: Mapping[str, bytes],
    ) -> Saved:
        """`owner` names the workspace within its run. With `conversation`, that has the current version."""
        request = {
            **attempt._asdict(),
            "field": fields.WORKSPACE + owner,
            "conversation": conversation or False,
            "before": before.version or False,
            "folder": before.folder,
            "after": after.version or False,
            "token": secrets.token_hex(8),
        }
        row = msgspec.msgpack.encode(after)
        data = {**journalled, fields.WORKSPACE + owner: row}
        return self._connection.move("save_workspace", Saved, request, data)
