"""Cutting content into pieces that an embedding model reads whole, and those into calls."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from stretto_drivers.abort import Abort
from stretto_memory import loaders, sections
from stretto_memory.artifacts import Artifact
from stretto_memory.codec.json_data import as_list, to_json
from stretto_memory.errors import LimitExceeded
from stretto_memory.windows import Window, blocks

PASSAGES = "application/vnd.stretto.passages+json"  # a list of texts that are chunks already
MAX_DEPTH = 200


def split(text: str, chars: int, *, overlap: int = 0, markdown: bool = False) -> list[str]:
    """Pieces of at most `chars` characters, cut between paragraphs, else sentences, else words."""
    from semantic_text_splitter import MarkdownSplitter, TextSplitter

    splitter = (MarkdownSplitter if markdown else TextSplitter)(chars, overlap)
    return [chunk for block in blocks(text, chars) for chunk in splitter.chunks(block)]


def chunks_of(
    artifact: Artifact, chars: int, window: Window, abort: Abort | None = None, warn: loaders.Warn = None
) -> list[str]:
    """The chunks of a namespace. They have at most `chars` characters, and fewer where the window needs it."""
    if artifact.mime == PASSAGES:
        return msgspec.json.decode(artifact.read(), type=list[str])
    window = window._replace(chars=chars)
    if artifact.mime in loaders.RECORDS:
        # Each chunk then carries its own keys or column names, and strings lose their escapes.
        pieces = split(outline(loaders.load(artifact, abort, warn)), chars)
    else:
        document = loaders.document_of(artifact, abort, warn)
        if document.markdown and sections.has_table(document.text):
            return [chunk.text for chunk in sections.chunks_of_document(document, window)]
        pieces = split(document.text, chars, overlap=chars // 10, markdown=document.markdown)
    return [chunk for piece in pieces for chunk in window.split(piece, overlap=True)]


def outline(value: Any, path: str = "", depth: int = 0) -> str:
    """Data as lines of `path: value`."""
    if depth > MAX_DEPTH:
        raise LimitExceeded(f"the data nests more than {MAX_DEPTH} levels deep. Flatten it.")
    if isinstance(value, dict):
        prefix = f"{path}." if path else ""
        return "\n".join(outline(part, f"{prefix}{key}", depth + 1) for key, part in value.items())
    if isinstance(value := as_list(value), list):
        return "\n\n".join(outline(part, path, depth + 1) for part in value)
    text = value if isinstance(value, str) else to_json(value).decode()
    return (f"{path}: {text}" if path else text).encode(errors="replace").decode()  # JSON has lone surrogates


def batches(texts: Sequence[str], max_count: int, max_bytes: int) -> Iterator[list[str]]:
    """`texts` in order, in groups that pass neither limit. A text over `max_bytes` goes alone."""
    batch: list[str] = []
    size = 0
    for text in texts:
        length = len(text.encode())
        if batch and (len(batch) == max_count or size + length > max_bytes):
            yield batch
            batch, size = [], 0
        batch.append(text)
        size += length
    if batch:
        yield batch
