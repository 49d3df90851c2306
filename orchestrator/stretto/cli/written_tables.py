"""Writing a table back with its results. In its own format, it only gains columns."""

import io
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime
from pathlib import Path
from typing import Any

from stretto.cli import tables
from stretto.cli.output import as_json_line
from stretto.cli.tables import Source
from stretto.client.rows import Row, columns_of
from stretto.files import workbooks
from stretto.files.spreadsheets import cells_to_csv
from stretto.templates.render import to_text
from stretto_drivers.errors import StrettoError
from stretto_memory.loaders.tables import as_text

Columns = Mapping[str, Sequence[Any]]  # by name, a value for each row


def added_columns(rows: Sequence[Row], results: Mapping[int, Any], errors: Mapping[int, str]) -> Columns:
    """Results that are all dicts get a column for each key. No column of the table is overwritten."""
    taken = set(columns_of(rows))

    def fresh(name: str) -> str:
        while name in taken:
            name += "_2"
        taken.add(name)
        return name

    values = [results[place] for place in sorted(results) if results[place] is not None]
    places, error_column = range(len(rows)), fresh("error")
    if values and all(isinstance(value, dict) and value for value in values):
        added = {
            fresh(str(key)): [(results.get(at) or {}).get(key) for at in places] for key in columns_of(values)
        }
    else:
        added = {fresh("result"): [results.get(at) for at in places]}
    return added | {error_column: [errors.get(at) for at in places]}


def _joined(source: Source, added: Columns) -> list[Row]:
    return [row | {name: values[at] for name, values in added.items()} for at, row in enumerate(source.rows)]


def _grid(source: Source, added: Columns) -> list[list[Any]]:
    columns = [*columns_of(source.rows), *added]
    return [columns, *([row.get(name) for name in columns] for row in _joined(source, added))]


def _by_line(source: Source, added: Columns) -> dict[int, Sequence[Any]]:
    assert source.layout
    lines = (row.line for row in [source.layout.header, *source.layout.rows])
    return dict(zip(lines, [tuple(added), *zip(*added.values(), strict=True)], strict=True))


def _csv(path: Path, source: Source, added: Columns) -> bytes:
    separator, layout = "\t" if path.suffix.lower() == ".tsv" else ",", source.layout
    if layout and layout.separator:
        separator = layout.separator if path.suffix.lower() == source.path.suffix.lower() else separator
        more, rows = _by_line(source, added), [*layout.above, layout.header, *layout.rows]
        width, grid, line = max(len(row.cells) for row in rows[len(layout.above) :]), list[list[Any]](), 1
        for row in rows:
            grid += [[]] * (row.line - line if grid else 0)  # the empty lines
            padding = [""] * (width - len(row.cells)) if row.line in more else []
            grid.append([*row.cells, *padding, *more.get(row.line, ())])
            line = row.line + 1 + sum(cell.count("\n") for cell in row.cells)
    else:
        grid = [
            [as_text(cell) if isinstance(cell, date) else cell for cell in row]
            for row in _grid(source, added)
        ]
    text = cells_to_csv(grid, separator)
    return text.encode("ascii" if text.isascii() else "utf-8-sig", errors="replace")  # Excel needs the mark


def _jsonl(path: Path, source: Source, added: Columns) -> bytes:
    return "".join(f"{as_json_line(row)}\n" for row in _joined(source, added)).encode()


def _parquet(path: Path, source: Source, added: Columns) -> bytes:
    parquet = tables.parquet()
    import pyarrow

    def array(values: Sequence[Any]) -> Any:
        try:
            return pyarrow.array(values)
        except (pyarrow.ArrowException, OverflowError):  # the column mixes types
            return pyarrow.array([None if value is None else to_text(value) for value in values])

    if (table := source.arrow) is None:
        own = {name: [row.get(name) for row in source.rows] for name in columns_of(source.rows)}
        empty = "" if source.sheet else None  # a sheet's empty cell, which must not make text of its column
        table = pyarrow.table(
            {name: array([None if each == empty else each for each in own[name]]) for name in own}
        )
    for name, values in added.items():
        table = table.append_column(name, array(values))
    try:
        parquet.write_table(table, out := io.BytesIO())
    except pyarrow.ArrowException as error:
        raise StrettoError(f"the results do not fit Parquet ({error}). Write a .jsonl file.") from None
    return out.getvalue()


def _xlsx(path: Path, source: Source, added: Columns) -> bytes:
    if source.sheet and path.suffix.lower() == source.path.suffix.lower():
        with source.path.open("rb") as original:
            return workbooks.with_cells(original, source.sheet, _by_line(source, added))
    import xlsxwriter

    with xlsxwriter.Workbook(out := io.BytesIO(), {"constant_memory": True}) as book:
        sheet = book.add_worksheet(source.sheet and source.sheet[:31])
        day, moment = (
            book.add_format({"num_format": code}) for code in ("yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss")
        )
        for line, row in enumerate(_grid(source, added)):
            for column, value in enumerate(row):
                if isinstance(value, date) and value.year >= 1900 and not getattr(value, "tzinfo", None):
                    sheet.write_datetime(line, column, value, moment if isinstance(value, datetime) else day)
                elif (cell := workbooks.fitted(value, line + 1, column + 1)) is not None:
                    # Text is written as text, so that it is never a formula, a link or a number.
                    (sheet.write_string if isinstance(cell, str) else sheet.write)(line, column, cell)
    return out.getvalue()


_WRITERS: dict[str, Callable[[Path, Source, Columns], bytes]] = {
    ".csv": _csv,
    ".tsv": _csv,
    ".xlsx": _xlsx,
    ".xlsm": _xlsx,
    ".jsonl": _jsonl,
    ".ndjson": _jsonl,
    tables.PARQUET: _parquet,
}


def check_output(path: Path, table: Path) -> None:
    """Check that the output file can be written, before any model call is paid for."""
    suffix = path.suffix.lower()
    if suffix not in _WRITERS or (suffix == ".xlsm" and table.suffix.lower() != suffix):
        raise StrettoError(
            f"cannot write a table as {path}. End its name with .csv, .xlsx, .jsonl or .parquet."
        )
    if suffix == tables.PARQUET:
        tables.parquet()
    if path.resolve() == table.resolve():
        raise StrettoError(f"--output would overwrite {table}. Give another name.")
    if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise StrettoError(
            f"cannot write {path}. Give a file in a folder that exists and that you may write."
        )


def write_table(path: Path, source: Source, added: Columns) -> None:
    """Write the table to a file, either whole or not at all."""
    try:
        content = _WRITERS[path.suffix.lower()](path, source, added)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".stretto-") as folder:
            part = Path(folder, path.name)
            part.write_bytes(content)
            part.replace(path)
    except OSError as error:
        raise StrettoError(f"cannot write {path}: {error.strerror}.") from None
