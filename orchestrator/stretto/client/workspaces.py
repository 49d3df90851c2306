"""The files that a run left in a workspace."""

import msgspec

from stretto.ledger.conversations.workspaces import WorkspaceRow
from stretto.ledger.schema import fields
from stretto.services import Services
from stretto.storage import workspaces
from stretto_drivers.errors import StrettoError
from stretto_memory.artifacts import Artifact
from stretto_memory.errors import NotInMemory


def read_workspace(services: Services, run_id: str, task: str | None) -> dict[str, Artifact]:
    row = _row(services, run_id, task)
    if row is None:
        return {}
    try:
        tree = workspaces.read(services.blobs, row.folder, row.version, cached=False)
    except NotInMemory:
        raise NotInMemory(f"the workspace of run {run_id} went with its conversation.") from None
    return {
        path: workspaces.artifact(services.blobs, row.folder, path, entry, tree.private)
        for path, entry in sorted(tree.entries.items())
        if entry.is_file
    }


def _row(services: Services, run_id: str, task: str | None) -> WorkspaceRow | None:
    """A workspace is kept under the path of a step in a conversation, under a map item's scope, or under ""."""
    runs = services.ledger.runs
    runs.meta(run_id)
    if task is None:
        owners = ["", *sorted(runs.steps(run_id), key=lambda path: path.count("/")), *runs.scopes(run_id)]
    elif runs.steps(run_id, [task]) or runs.scopes(run_id, [f"{task}/"]):
        owners = [task, *(f"{folder}/" for folder in (task, *workspaces.parents(task))), ""]
    else:
        raise StrettoError(f'run {run_id} has no step "{task}". `tasks()` lists them.')
    stored = runs.data(run_id, [fields.WORKSPACE + owner for owner in owners])
    found = {
        owner: msgspec.msgpack.decode(row, type=WorkspaceRow)
        for owner, row in zip(owners, stored, strict=True)
        if row
    }
    if task is None and len(found) > 1:
        depths = [owner.count("/") for owner in found]
        if depths.count(min(depths)) > 1 and "" not in found:
            names = ", ".join(owner.rstrip("/") for owner in list(found)[:10])
            raise StrettoError(f"run {run_id} has several workspaces. Give `task` as one of: {names}.")
    return next(iter(found.values()), None)
