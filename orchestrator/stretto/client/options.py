"""The options of one run. Every way of submitting passes them on whole, and they are checked here."""

import uuid
from collections.abc import Mapping
from typing import TypedDict

import msgspec

from stretto import limits
from stretto.ledger.lines.places import checked_lock
from stretto_drivers.errors import StrettoError


class RunOptions(TypedDict, total=False):
    """The keywords of every `submit` and `run`. A higher `priority` goes first."""

    tags: Mapping[str, str] | None
    tenant: str | None
    priority: int
    lock: str | None  # a tenant's runs with the same one go one at a time
    link: str | None  # the server sets it on a visitor's runs


def options_meta(options: RunOptions) -> dict[str, str]:
    """The options, checked, as fields of the run's record."""
    if unknown := options.keys() - RunOptions.__optional_keys__:
        known = ", ".join(RunOptions.__annotations__)
        raise TypeError(
            f"a run has no option `{min(unknown)}`. Besides key, budget and reuse, it takes {known}."
        )
    tags = checked_tags(options.get("tags"))
    given = {
        "tags": tags and msgspec.json.encode(tags).decode(),
        "tenant": checked_tenant(options.get("tenant")),
        "lock": checked_lock(options.get("lock")),
        "link": options.get("link"),
        "purses": options.get("link"),
        "priority": checked_priority(options.get("priority", 0)),
    }
    return {name: str(value) for name, value in given.items() if value}


def checked_priority(priority: object) -> int:
    most = limits.MAX_PRIORITY
    if not isinstance(priority, int) or abs(priority) > most:
        raise StrettoError(f"`priority` is a whole number from -{most} to {most}, not {priority!r}.")
    return int(priority)


def checked_key(key: object, most: float = limits.MAX_KEY_CHARS) -> str | None:
    if key is None:
        return None
    if len(str(key)) > most:
        raise StrettoError(
            f"`key` has {len(str(key)):,} characters, and the limit is {most:,}. Give its hash."
        )
    if not (str(key) and str(key).isprintable()):  # an empty one would join unrelated runs
        raise StrettoError(
            f"`key` is {str(key)!r}. Give some printable text, such as an order's id, or None."
        )
    return str(key)


def checked_by(by: object) -> str | None:
    if by is None or _is_text(by, 1, limits.MAX_TAG_VALUE_CHARS):
        return None if by is None else str(by)
    raise StrettoError(
        f"`by` names a person in 1 to {limits.MAX_TAG_VALUE_CHARS} printable characters, not {by!r:.200}."
    )


def checked_tenant(tenant: object) -> str | None:
    if tenant is None or _is_text(tenant, 1, limits.MAX_TENANT_CHARS):
        return None if tenant is None else str(tenant)
    raise StrettoError(
        f"`tenant` is printable text of 1 to {limits.MAX_TENANT_CHARS} characters, not {tenant!r:.200}."
    )


def checked_tags(tags: object) -> dict[str, str]:
    """A number or a UUID stands for its text."""
    if tags is None:
        return {}
    if not isinstance(tags, Mapping):
        raise StrettoError(f'`tags` is a dict such as {{"user": "u7"}}, not a {type(tags).__name__}.')
    if len(tags) > limits.MAX_TAGS:
        raise StrettoError(
            f"a run has at most {limits.MAX_TAGS} tags, not {len(tags)}. Put the rest in its inputs."
        )
    checked = {}
    for name, value in tags.items():
        if not _is_text(name, 1, limits.MAX_TAG_NAME_CHARS) or "=" in name:
            raise StrettoError(
                f"the name of a tag is printable text of 1 to {limits.MAX_TAG_NAME_CHARS} characters "
                f'with no "=", not {name!r:.100}.'
            )
        checked[name] = str(value) if isinstance(value, int | float | uuid.UUID) else value
        if not _is_text(checked[name], 0, limits.MAX_TAG_VALUE_CHARS):
            raise StrettoError(
                f'the tag "{name}" must be printable text of at most {limits.MAX_TAG_VALUE_CHARS} characters, '
                f"not {value!r:.100}."
            )
    return checked


def _is_text(value: object, least: int, most: int) -> bool:
    return isinstance(value, str) and least <= len(value) <= most and value.isprintable()
