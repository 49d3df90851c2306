"""Conversations: each is a list of turns, kept until it is deleted."""

from stretto.ledger.conversations.store import conversation_folder, conversation_id
from stretto.ledger.schema.rows import Turn
from stretto.services import Services


class Conversations:
    """`client.conversations`."""

    def __init__(self, services: Services, tenant: str | None = None) -> None:
        self._services = services
        self._store = services.ledger.conversations
        self._tenant = tenant

    def load(self, conversation: str, last: int | None = None) -> list[Turn]:
        """Its turns, or the `last` few, oldest first. One that never began has none."""
        return self._store.load(conversation_id(str(conversation), self._tenant), last)

    def delete(self, conversation: str) -> None:
        """Remove its turns, and the artifacts that it kept."""
        from stretto.storage.namespaces import open_memory  # slow to import

        stored_as = conversation_id(str(conversation), self._tenant)
        self._store.delete(stored_as)
        open_memory(self._services).drop(conversation_folder(stored_as))
