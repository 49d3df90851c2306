"""Removing and copying conversations, with all that they keep. Each is named by its `conversation_id`."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from stretto.ledger.catalog.belongings import Thing
from stretto.ledger.conversations.names import artifact_folder, conversation_folder
from stretto.ledger.schema.turns import Turn
from stretto.services import Services
from stretto.storage import workspaces
from stretto.storage.namespaces import open_memory


def delete_conversation(services: Services, conversation: str, unused: float | None = None) -> None:
    """With `unused`, only if it has been so for that many seconds."""
    if services.ledger.conversations.delete(conversation, unused):
        finish_deletion(services, conversation)


def finish_deletion(services: Services, conversation: str) -> None:
    _drop_artifacts(services, conversation, but=set())
    open_memory(services).drop(conversation_folder(conversation))
    services.ledger.belongings.release(Thing("conversation", conversation))
    services.ledger.conversations.deleted(conversation)


def erase_turns(services: Services, conversation: str, tags: Mapping[str, str]) -> int:
    """Remove the turns whose runs had all these tags, and all that was made from them. Says how many."""
    store = services.ledger.conversations
    store.add_broken(conversation)

    def is_kept(turn: Turn) -> bool:
        return not tags.items() <= turn.tags.items()

    turns = store.load(conversation)
    kept = list(filter(is_kept, turns))
    if not kept:
        delete_conversation(services, conversation)
    elif len(kept) == len(turns):
        store.rewrite(conversation, list)  # an earlier try may have left old pages
    else:
        _drop_artifacts(
            services, conversation, but={each["digest"] for turn in kept for each in turn.artifacts}
        )
        open_memory(services).drop(workspaces.folder_in(conversation_folder(conversation)))
        store.rewrite(
            conversation,
            lambda found: [
                replace(turn, summary=None, threads={}, workspace=None) for turn in found if is_kept(turn)
            ],
        )
    return len(turns) - len(kept)


def copy_conversation(services: Services, source: str, position: int, target: str) -> None:
    """Give a new conversation the first `position` turns of another, and its workspace as those left it."""
    store, blobs = services.ledger.conversations, services.blobs
    turns = [turn for _, turn in store.backwards(source, position)][::-1]
    copied: set[str] = set()

    def copies(handles: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
        made = []
        for each in handles:
            if each["key"].startswith(f"{conversation_folder(source)}/"):
                key = f"{artifact_folder(target, each['digest'])}/{each['digest']}"
                if key not in copied:
                    with blobs.open(each["key"]) as content:
                        blobs.put(key, content)
                    copied.add(key)
                each = each | {"key": key}
            made.append(each)
        return made

    def own(turn: Turn) -> Turn:
        summary = turn.summary and replace(turn.summary, artifacts=copies(turn.summary.artifacts))
        return replace(turn, artifacts=copies(turn.artifacts), summary=summary, threads={}, workspace=None)

    if turns:
        version = workspaces.copy(
            blobs, conversation_folder(source), turns[-1].workspace, conversation_folder(target)
        )
        turns = [*map(own, turns[:-1]), replace(own(turns[-1]), workspace=version)]
        store.rewrite(target, lambda _: turns)


def _drop_artifacts(services: Services, conversation: str, but: set[str]) -> None:
    stem, memory = artifact_folder(conversation, ""), open_memory(services)
    for digest in {key.removeprefix(stem).partition("/")[0] for key in services.blobs.list(stem[:-1])} - but:
        memory.drop(stem + digest)
