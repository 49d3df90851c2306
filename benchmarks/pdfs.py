"""How much of real PDFs the loader reads, beside xberg.

    python -m benchmarks.pdfs FILE...

Cells: the numbers that pdfplumber finds in ruled tables, and how many of them are a cell of their own, on their
page, in a column whose name is printed above them. Words: the share of PDFium's words that are in the text.
"""

import asyncio
import re
import sys
import time
from collections import Counter
from pathlib import Path

import pdfplumber
import pypdfium2
import xberg

from stretto_memory.loaders import pdf

NUMBER = re.compile(r"\d[\d,./]*")


def ours(data):
    return {part.page: part.text for part in pdf.read(data).parts}


def by_xberg(data):
    config = xberg.ExtractionConfig(
        output_format="markdown",
        disable_ocr=True,
        use_cache=False,
        pages=xberg.PageConfig(extract_pages=True),
    )

    async def run():
        return await xberg.extract(
            xberg.ExtractInput(kind="bytes", bytes=data, mime_type="application/pdf"), config
        )

    return {page.page_number: page.content for page in asyncio.run(run()).results[0].pages}


def numbers(path):
    """Each with its page, and the last line of the heading over its column."""
    found, names = Counter(), {}
    with pdfplumber.open(path) as document:
        for page in document.pages:
            for table in page.find_tables():
                for row, texts in zip(table.rows, table.extract(), strict=True):
                    lines = [(text or "").replace(" ", "").split("\n") for text in texts]
                    if not any(NUMBER.fullmatch(line) for cell in lines for line in cell):
                        for column, cells in enumerate(table.columns):
                            left, _, right, _ = min(
                                filter(None, cells.cells), key=lambda box: box[2] - box[0]
                            )
                            above = page.within_bbox(
                                (left - 1, row.bbox[1], right + 1, row.bbox[3]), strict=False
                            )
                            names[column] = above.extract_text().split("\n")[-1]
                    for column, cell in enumerate(lines):
                        name = names.get(column, "")
                        found.update(
                            (page.page_number, name, line) for line in cell if NUMBER.fullmatch(line)
                        )
    return found


def in_place(wanted, pages):
    cells = {}
    for number, text in pages.items():
        for table in re.findall(r"(?:^\|.*\n?)+", text, re.MULTILINE):
            header, _, *rows = ([cell.strip() for cell in line.split("|")] for line in table.splitlines())
            for row in rows:
                for name, cell in zip(header, row, strict=False):
                    cells.setdefault((number, cell), []).append(name.replace("\\", ""))
    return sum(
        min(count, sum(each.endswith(name) for each in cells.get((page, cell), ())))
        for (page, name, cell), count in wanted.items()
    )


def words(text):
    return Counter(re.findall(r"[^\W\d_]{3,}", text))


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or sys.exit(__doc__)):
        wanted = numbers(path)
        second = words(" ".join(page.get_textpage().get_text_range() for page in pypdfium2.PdfDocument(path)))
        for name, read in (("Stretto", ours), ("xberg", by_xberg)):
            start, pages = time.process_time(), read(path.read_bytes())
            cost, share = (
                time.process_time() - start,
                (words(" ".join(pages.values())) & second).total() / second.total(),
            )
            cells = f"{in_place(wanted, pages):,} of {wanted.total():,} cells"
            print(
                f"{path.name}, {name}: {cells}, {share:.1%} of words, {cost / len(pages):.2f} s of CPU a page"
            )
