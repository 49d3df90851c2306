"""What a summary or an extraction reads: one text that knows its files, pages and tables, and pieces of it."""

import bisect
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from stretto_memory import chunks, loaders
from stretto_memory.artifacts import Artifact
from stretto_memory.values import artifacts_in
from stretto_workers.pools.prompt.unopened import refuse_unopened
from stretto_workers.pools.prompt.window import pieces, tokens_in
from stretto_workers.step.step import Step
from stretto_workers.step.warning import warner

_OVERLAP = 5  # a piece repeats about a fifth of the one before
_TABLE = re.compile(r"^(\|.*\n\|[ :|-]+\n)((?:\|.*(?:\n|$))+)", re.MULTILINE)


class Passage(NamedTuple):
    text: str
    source: str | None = None  # the file's name
    page: int | None = None
    whole: bool = True  # no item runs into it from the passage before


class Piece(NamedTuple):
    start: int
    end: int
    header: str  # of the table that it starts in


class _Cut(NamedTuple):
    at: int
    clean: bool  # no item runs across it
    header: str = ""


class Text:
    def __init__(self, step: Step, value: Any) -> None:
        self._passages = [each for each in _passages(step, step.touch(value), "") if each.text.strip()]
        self.whole = "\n\n".join(each.text for each in self._passages)
        self._starts, at = [], 0
        for each in self._passages:
            self._starts.append(at)
            at += len(each.text) + 2

    def of(self, piece: Piece) -> str:
        return piece.header + self.whole[piece.start : piece.end].rstrip()

    def place_of(self, position: int | None) -> dict[str, Any]:
        """With no position, the file is known only if there is just one."""
        if position is None:
            sources = {each.source for each in self._passages}
            return {"source": sources.pop() if len(sources) == 1 else None, "page": None}
        passage = self._passages[bisect.bisect(self._starts, position) - 1]
        return {"source": passage.source, "page": passage.page}

    def sole_place(self, piece: Piece) -> int | None:
        """A position for whatever came from a piece, if all of it is on one page."""
        return piece.start if self.place_of(piece.start) == self.place_of(piece.end - 1) else None

    def pieces(self, tokens: int, within: Piece | None = None) -> Iterator[Piece]:
        """Each overlaps the one before, unless it starts at a file, a record or a table's row."""
        within = within or Piece(0, len(self.whole), "")
        if tokens_in(self.of(within)) <= tokens:
            yield from [within] if self.whole else []
            return
        inside = (cut for cut in self._cuts(tokens, within) if within.start < cut.at < within.end)
        cuts = [_Cut(within.start, True, within.header), *inside, _Cut(within.end, True)]
        sums = [0]
        for place in range(1, len(cuts)):
            sums.append(sums[-1] + tokens_in(self.whole[cuts[place - 1].at : cuts[place].at]))
        first = last = 0
        while last < len(cuts) - 1:
            header = cuts[first].header
            last = max(last + 1, bisect.bisect(sums, sums[first] + tokens - tokens_in(header)) - 1)
            clean = [
                at
                for at in range(first + 1, last + 1)
                if cuts[at].clean and 2 * (sums[at] - sums[first]) > tokens
            ]
            last = last if last == len(cuts) - 1 else max(clean, default=last)
            yield Piece(cuts[first].at, cuts[last].at, header)
            back = bisect.bisect_left(sums, sums[last] - tokens // _OVERLAP)
            first = last if cuts[last].clean else max(first + 1, min(back, last - 1))

    def _cuts(self, tokens: int, within: Piece) -> Iterator[_Cut]:
        def prose(start: int, text: str, clean: bool, header: str = "") -> Iterator[_Cut]:
            at = 0
            for part in pieces(text, max(1, tokens // (2 * _OVERLAP))):
                found = text.index(part, at)
                yield _Cut(start + found, clean and not at, header)
                at = found + len(part)

        low, high = (bisect.bisect(self._starts, at) for at in (within.start, within.end))
        for start, passage in zip(self._starts[low - 1 : high], self._passages[low - 1 : high], strict=True):
            done = 0
            for table in _TABLE.finditer(passage.text):
                yield from prose(start + done, passage.text[done : table.start()], passage.whole and not done)
                yield _Cut(start + table.start(), False)
                for row in list(re.finditer(r".+", table[2]))[1:]:
                    at, goes_on = start + table.start(2) + row.start(), re.match(r"\| *\|", row[0])
                    long = 2 * tokens_in(row[0]) > tokens
                    yield from (
                        prose(at, row[0], True, table[1]) if long else [_Cut(at, not goes_on, table[1])]
                    )
                done = table.end()
            yield from prose(start + done, passage.text[done:], passage.whole and not done)


def _passages(step: Step, value: Any, path: str, source: str | None = None) -> Iterator[Passage]:
    if isinstance(value, Artifact):
        yield from _opened(step, value, path)
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _passages(step, part, path, source)
    elif isinstance(value, Mapping) and any(artifacts_in(value)):
        for key, part in value.items():
            yield from _passages(step, part, f"{path}.{key}" if path else str(key))
    elif value is not None:
        text = chunks.outline(value, path)
        if source is None:
            refuse_unopened(step, text, 'Give it alone, or in a list: ["some words", "{{ inputs.file }}"].')
        yield Passage(text, source)


def _opened(step: Step, file: Artifact, path: str) -> Iterator[Passage]:
    source = file.name or file.namespace
    if file.mime in loaders.RECORDS:  # so the rows of a table keep their column names in every piece
        yield from _passages(step, loaders.load(file, step.abort, warner(step)), path, source)
        return
    for place, part in enumerate(loaders.document_of(file, step.abort, warner(step)).parts):
        yield Passage(
            chunks.outline(part.text, "" if place else path), source, part.page, not place or bool(part.sheet)
        )
