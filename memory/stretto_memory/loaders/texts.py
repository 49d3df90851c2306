"""Files that are text."""

import re
from pathlib import PurePath

from stretto_memory.decoding import decode
from stretto_memory.errors import Unreadable
from stretto_memory.loaders import formats
from stretto_memory.loaders.documents import Document, Part

_CONTROL = re.compile(rb"[\x00-\x06\x0e-\x19]")  # which no text holds, not even a terminal's log


def check_format(name: str, mime: str) -> None:
    if not (formats.is_document(mime) or mime in (formats.BINARY, *formats.PICTURES)):
        raise _unknown_format(name, mime)


def read(data: bytes, name: str, mime: str) -> Document:
    """Somebody's file, in any encoding and with any line ends."""
    if mime == formats.BINARY and _CONTROL.search(data) and not data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise _unknown_format(name, mime)
    text, warning = decode(data, page=mime in formats.HTML or mime.endswith("xml"))
    if "\0" in text:
        raise Unreadable("it holds NUL bytes, so it is not text. Save the file as UTF-8.")
    return Document([Part(text.replace("\r\n", "\n").replace("\r", "\n"))], mime == formats.MARKDOWN, warning)


def _unknown_format(name: str, mime: str) -> Unreadable:
    suffix = PurePath(name).suffix[1:].upper()
    kind = f"the {suffix} format ({mime})" if suffix else mime
    return Unreadable(f"{kind} cannot be read as text. Use {formats.NAMES}.")
