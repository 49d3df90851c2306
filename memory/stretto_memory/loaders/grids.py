"""The rows of a table that is drawn with rules."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from stretto_memory.loaders import layout
from stretto_memory.loaders.layout import Block, Line, Table, Word
from stretto_memory.loaders.tables import is_figure

Box = tuple[float, float, float, float]  # left, top, right, bottom


def holds(box: Box, word: Word) -> bool:
    return box[0] <= word.x < box[2] and box[1] <= word.y < box[3]


def blocks_of(boxes: Sequence[Box], words: Sequence[Word]) -> Iterator[Block]:
    """`boxes` are the cells. What spans the whole width above or below the rows is a title or a note."""
    xs, ys = sorted({x for box in boxes for x in box[::2]}), sorted({y for box in boxes for y in box[1::2]})
    rows: list[list[str]] = []
    notes: list[Word] = []
    groups = False  # whether the only row so far has names that span columns
    for top, bottom in pairwise(ys):
        crossed = [box for box in boxes if box[1] <= top < box[3]]
        high, low = min((box[1] for box in crossed), default=0), max((box[3] for box in crossed), default=0)
        near = [word for word in words if high <= word.y < low]
        cells = {box: found for box in crossed if (found := [word for word in near if holds(box, word)])}
        if all(box[1] < top for box in cells):
            continue
        first = min(cells)
        wide = sum(first[0] <= x < first[2] for x in xs) > max(1, (len(xs) - 1) / 2)
        if len(cells) == 1 and wide and (rows or first[0] == xs[0]):
            notes += cells[first]
            continue
        if rows and notes:
            rows.append([layout.joined(layout.lines_of(notes), " "), *[""] * (len(xs) - 2)])
        elif notes:
            yield from layout.blocks_of(notes)
        notes, found_rows = [], _rows(cells, xs, top, bottom)
        if groups and not any(map(is_figure, found_rows[0])):
            pairs = zip(rows.pop(), found_rows[0], strict=True)
            found_rows[0] = [" ".join(dict.fromkeys(filter(None, pair))) for pair in pairs]
        groups = not rows and any(one and one == other for one, other in pairwise(found_rows[0]))
        rows += found_rows
    used = [column for column in range(len(xs) - 1) if any(row[column] for row in rows)]
    if rows:
        yield Table([[row[column] for column in used] for row in rows], ys[0])
    yield from layout.blocks_of(notes)


def _rows(cells: dict[Box, list[Word]], xs: Sequence[float], top: float, bottom: float) -> list[list[str]]:
    """One row, with its cells' lines joined; or several, where rules are drawn only around groups of rows."""
    own = {box: words for box, words in cells.items() if (box[1], box[3]) == (top, bottom)}
    lines = layout.lines_of(word for words in own.values() for word in words)

    def row(some: Sequence[Line]) -> list[str]:
        taken = {word for line in some for word in line}
        return _row(
            {
                box: [word for word in words if box not in own or word in taken]
                for box, words in cells.items()
            },
            xs,
        )

    def starts_row(line: Line) -> bool:
        texts = [layout.text_of([word for word in line if holds(box, word)]) for box in sorted(own)]
        return bool(texts[0]) and any(map(is_figure, texts[1:]))

    starts = [place for place, line in enumerate(lines) if starts_row(line)] if len(lines) > 1 else []
    return [row(lines[start:end]) for start, end in pairwise([0, *starts[1:], len(lines)])]


def _row(cells: dict[Box, list[Word]], xs: Sequence[float]) -> list[str]:
    columns: list[list[Line]] = [[] for _ in xs[1:]]
    for box, words in cells.items():
        spanned = [column for column, x in enumerate(xs[:-1]) if box[0] <= x < box[2]]
        for line in layout.lines_of(words):
            parts = {
                column: [word for word in line if xs[column] <= word.x < xs[column + 1]] for column in spanned
            }
            filled = [part for part in parts.values() if part]
            apart = len(filled) > 1 and all(
                b[0].left - a[-1].right > 0.5 * b[0].size for a, b in pairwise(filled)
            )
            for column in spanned:
                # A name over several columns is each one's. A figure is counted once.
                if apart or is_figure(layout.text_of(line)):
                    columns[column].append(
                        parts[column] if apart else line if parts[column] == filled[0] else []
                    )
                else:
                    columns[column].append(line)
    return [layout.joined(lines, " ") for lines in columns]
