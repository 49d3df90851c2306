"""The Markdown of pages that have been laid out: their headings, and tables that run from one to the next."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from stretto_memory.loaders.documents import Part
from stretto_memory.loaders.layout import Block, Paragraph, Table
from stretto_memory.loaders.tables import as_markdown, is_figure

_FURNITURE = 200  # characters: a page's own header or footer, which does not end a table
_HEADING_CHARS = 150
_NUMBERED = re.compile(r"\d{1,2}(\.\d{1,2})*\.?\s+(?=[^\W\d][^\W\d]?)")
_AMOUNT = re.compile(r"^\W*\d|\d[.,]\d|\d\s?%|[$€£¥₹]")
_YEAR = re.compile(r"(19|20)\d\d")
_CONTINUED = re.compile(r"\bcont(inued|'?d|\.)", re.IGNORECASE)


def parts_of(pages: Sequence[Sequence[Block]], *, headings: bool = True) -> list[Part]:
    """A page that holds nothing has no part."""
    levels = _levels(pages) if headings else {}
    parts, running = [], None  # the last table, with its header, while it may go on
    for number, blocks in enumerate(pages, 1):
        texts, since = list[str](), 0
        repeated = set(map(_without_digits, _paragraphs(pages[max(number - 2, 0) : number - 1])))
        for block in blocks:
            if isinstance(block, Table):
                at_top = (
                    all(isinstance(each, Paragraph) for each in blocks[: len(texts)]) and since <= _FURNITURE
                )
                running, since = _with_header(block.rows, running if at_top else None), 0
                texts.append(as_markdown(running))
            elif _is_title(block) and (level := levels.get(round(block.size))):
                texts.append(f"{'#' * level} {' '.join(block.text.split())}")
                since += len(block.text)
                if _without_digits(block) not in repeated and not _CONTINUED.search(block.text):
                    running = None  # a new title starts a new table
            else:
                texts.append(block.text)
                since += len(block.text)
        if since > _FURNITURE or not any(isinstance(each, Table) for each in blocks):
            running = None
        parts += [Part("\n\n".join(texts), number)] if texts else []
    return parts


def _with_header(rows: list[list[str]], before: list[list[str]] | None) -> list[list[str]]:
    """A row of data is never taken for the header. `before` is the table that ended the page before."""
    data = any(is_figure(cell) and not _YEAR.fullmatch(cell) for cell in rows[0])
    if before and len(before[0]) == len(rows[0]) and rows[0] != before[0]:
        last = before[-1]
        # Several years and no other figure name columns, unless those columns held years.
        over_years = [above for above, cell in zip(last, rows[0], strict=True) if _YEAR.fullmatch(cell)]
        names_years = not data and len(over_years) > 1 and not any(map(_YEAR.fullmatch, over_years))
        alike = list(map(is_figure, last)) == list(map(is_figure, rows[0]))
        if (alike and not names_years) or (data and any(map(is_figure, last))):
            return [before[0], *rows]
    return [[""] * len(rows[0]), *rows] if data else rows


def _without_digits(paragraph: Paragraph) -> str:
    return re.sub(r"\d", "", paragraph.text)


def _paragraphs(pages: Sequence[Sequence[Block]]) -> Iterator[Paragraph]:
    return (block for blocks in pages for block in blocks if isinstance(block, Paragraph) and block.size)


def _levels(pages: Sequence[Sequence[Block]]) -> dict[int, int]:
    """The level of each size of type that is larger than the body's."""
    used = Counter[int]()
    for paragraph in _paragraphs(pages):
        used[round(paragraph.size)] += len(paragraph.text)
    body = max(used, key=lambda size: used[size], default=0)
    larger = {round(each.size) for each in _paragraphs(pages) if each.size > 1.15 * body and _is_title(each)}
    return {size: min(level, 6) for level, size in enumerate(sorted(larger, reverse=True), 1)}


def _is_title(paragraph: Paragraph) -> bool:
    """A figure in large type is not one: what follows it would be filed under it."""
    text = paragraph.text
    if (numbered := _NUMBERED.match(text)) and not text[numbered.end()].islower():
        text = text[numbered.end() :]
    return len(text) <= _HEADING_CHARS and sum(map(str.isalpha, text)) > 1 and not _AMOUNT.search(text)
