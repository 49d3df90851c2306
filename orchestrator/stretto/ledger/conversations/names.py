"""What the stores call a conversation."""

import hashlib

from stretto import limits
from stretto_drivers.errors import StrettoError


def conversation_id(name: str, tenant: str | None) -> str:
    """No name can stand for that of another tenant, or of none."""
    most = limits.MAX_CONVERSATION_NAME_CHARS
    if not name.strip() or len(name) > most:
        raise StrettoError(
            f"`conversation` gave {len(name.strip()):,} characters. "
            f"Give it a name of 1 to {most}, such as a user's id."
        )
    if name.startswith("\0"):
        raise StrettoError("the name of a conversation cannot start with a NUL character. Remove it.")
    return id_prefix(tenant) + name


def id_prefix(tenant: str | None) -> str:
    return "" if tenant is None else f"\0{tenant}\0"


def conversation_folder(conversation: str) -> str:
    """The prefix of the blobs that a conversation keeps."""
    return f"conversations/{hashlib.sha256(conversation.encode()).hexdigest()}"


def artifact_folder(conversation: str, digest: str) -> str:
    """Each has its own, so that it can be removed alone."""
    return f"{conversation_folder(conversation)}/artifacts/{digest}"
