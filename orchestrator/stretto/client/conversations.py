"""Conversations: each is a list of turns, kept until it is deleted or expires."""

import builtins

from stretto.ledger.conversations.names import conversation_id, id_prefix
from stretto.ledger.schema.turns import Turn
from stretto.services import Services
from stretto_drivers.errors import StrettoError


class Conversations:
    """`client.conversations`."""

    def __init__(self, services: Services, tenant: str | None = None) -> None:
        self._services = services
        self._store = services.ledger.conversations
        self._tenant = tenant

    def list(self) -> builtins.list[str]:
        """Their names, in order."""
        return [each.removeprefix(id_prefix(self._tenant)) for each in self._store.ids(self._tenant)]

    def load(self, conversation: str, last: int | None = None) -> builtins.list[Turn]:
        """Its turns, or the `last` few, oldest first. One that never began has none."""
        if last is not None and not (type(last) is int and last >= 0):
            raise StrettoError(f"`last` is a number of turns, not {last!r:.100}.")
        return self._store.load(conversation_id(str(conversation), self._tenant), last)

    def delete(self, conversation: str) -> None:
        """Remove its turns, its workspace and the artifacts that it kept."""
        from stretto.storage.conversations import delete_conversation  # slow to import

        delete_conversation(self._services, conversation_id(str(conversation), self._tenant))
