"""The earlier messages that a client sends along, for an Agent that does not know them."""

from collections.abc import Sequence

import msgspec


def with_history(text: str, earlier: Sequence[tuple[str, str]]) -> str:
    """`earlier` has each message's role and text. They are quoted, as the client's word for what was said."""
    lines = [f"{role}: {msgspec.json.encode(said).decode()}" for role, said in earlier if said]
    if not lines:
        return text
    return "\n".join(["The conversation so far:", *lines, "", "Reply to the user's next message:", text])
