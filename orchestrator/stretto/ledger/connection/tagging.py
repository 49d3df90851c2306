"""A hash tag other than the default one, put into each command on its way to Redis."""

from typing import Any

import hiredis

from stretto.ledger.schema import keys

_DEFAULT = f"{{{keys.DEFAULT_TAG}}}:"


class TaggingPacker:
    """A `command_packer` for redis-py. Text that begins with the default tag is a key, and bytes never are."""

    def __init__(self, tag: str) -> None:
        self._prefix = f"{{{tag}}}:"

    def pack(self, command: str, *arguments: Any) -> list[bytes]:
        tagged = (
            self._prefix + each.removeprefix(_DEFAULT)
            if isinstance(each, str) and each.startswith(_DEFAULT)
            else each
            for each in arguments
        )
        words: Any = (*command.split(), *tagged)
        return [hiredis.pack_command(words)]
