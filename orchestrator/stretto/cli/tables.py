"""Reading the table that `stretto map` runs over, and writing it back with its results."""

import io
import json
import math
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from stretto.cli.output import as_json_line
from stretto.files.spreadsheets import to_csv
from stretto.files.uploads import open_file
from stretto.templates.render import to_text
from stretto_drivers.errors import StrettoError
from stretto_memory import loaders
from stretto_memory.artifacts import Artifact
from stretto_memory.blobs import FolderStore

Row = dict[str, Any]

JSON_LINES = (".jsonl", ".ndjson")
MAX_CELL_CHARS, MAX_SHEET_COLUMNS = 32_767, 16_384  # Excel's


def read_table(path: Path) -> list[Row]:
    with open_file(path) as stream:
        size = stream.seek(0, os.SEEK_END)
    by_line = path.suffix.lower() in JSON_LINES
    mime = "text/plain" if by_line else loaders.mime_of(path.name)
    if not (by_line or loaders.holds_data(mime)):
        raise StrettoError(f"{path} is no table. Give a CSV, TSV, XLSX, XLS, ODS, JSON or JSON Lines file.")
    file = Artifact(path.name, mime, size, path.name, "", path.name, blobs=FolderStore(path.parent))
    rows = _json_lines(path, loaders.text_of(file)) if by_line else loaders.load(file)
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise StrettoError(f'{path} is no list of rows. Make each row an object, such as {{"city": "Oslo"}}.')
    if not rows:
        raise StrettoError(f"{path} has no rows. A table starts with a row that names its columns.")
    return rows


def _json_lines(path: Path, text: str) -> list[Any]:
    rows = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            rows += [json.loads(line)] if line.strip() else []
        except (ValueError, RecursionError) as error:
            why = getattr(error, "msg", error)
            raise StrettoError(
                f"line {number} of {path} is not JSON ({why}). Put one object on each line."
            ) from None
    return rows


def columns_of(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    return list({name: None for row in rows for name in row})


def with_outcomes(rows: Sequence[Row], results: Mapping[int, Any], errors: Mapping[int, str]) -> list[Row]:
    """Results that are all dicts get a column for each key. No column of the table is overwritten."""
    taken = set(columns_of(rows))

    def fresh(name: str) -> str:
        while name in taken:
            name += "_2"
        taken.add(name)
        return name

    values = [results[index] for index in sorted(results) if results[index] is not None]
    spread = bool(values) and all(isinstance(value, dict) and value for value in values)
    error_column = fresh("error")
    names = {key: fresh(str(key)) for key in (columns_of(values) if spread else ["result"])}

    def joined(index: int, row: Row) -> Row:
        parts = (results.get(index) or {}) if spread else {"result": results.get(index)}
        return row | {name: parts.get(key) for key, name in names.items()} | {error_column: errors.get(index)}

    return [joined(index, row) for index, row in enumerate(rows)]


def _csv(rows: Sequence[Row]) -> bytes:
    text = to_csv(columns_of(rows), rows)
    return text.encode("ascii" if text.isascii() else "utf-8-sig", errors="replace")  # Excel needs the mark


def _jsonl(rows: Sequence[Row]) -> bytes:
    return "".join(f"{as_json_line(row)}\n" for row in rows).encode()


def _xlsx(rows: Sequence[Row]) -> bytes:
    import xlsxwriter

    file, columns = io.BytesIO(), columns_of(rows)
    with xlsxwriter.Workbook(file, {"constant_memory": True}) as book:
        sheet = book.add_worksheet()
        for line, row in enumerate([{name: name for name in columns}, *rows]):
            for column, value in enumerate(map(row.get, columns)):
                if value is not None and _write_cell(sheet, line, column, value):
                    raise StrettoError(
                        f'the value of "{columns[column]}" in row {line + 1} does not fit a spreadsheet, which '
                        f"holds {MAX_CELL_CHARS:,} characters in a cell and {MAX_SHEET_COLUMNS:,} columns. "
                        "Write a .csv or .jsonl file."
                    )
    return file.getvalue()


def _write_cell(sheet: Any, line: int, column: int, value: Any) -> Any:
    """Text is written as text, so that it is never a formula, a link or a number."""
    if isinstance(value, bool):
        return sheet.write_boolean(line, column, value)
    if isinstance(value, int | float) and abs(value) < 10**15 and math.isfinite(value):
        return sheet.write_number(line, column, value)
    return sheet.write_string(line, column, to_text(value).encode(errors="replace").decode())


_WRITERS: dict[str, Callable[[Sequence[Row]], bytes]] = {".csv": _csv, ".xlsx": _xlsx} | dict.fromkeys(
    JSON_LINES, _jsonl
)


def check_output(path: Path, table: Path) -> None:
    """Check that the output file can be written, before any model call is paid for."""
    if path.suffix.lower() not in _WRITERS:
        raise StrettoError(f"cannot write a table as {path}. End its name with .csv, .xlsx or .jsonl.")
    if path.resolve() == table.resolve():
        raise StrettoError(f"--output would overwrite {table}. Give another name.")
    if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise StrettoError(
            f"cannot write {path}. Give a file in a folder that exists and that you may write."
        )


def write_table(path: Path, rows: Sequence[Row]) -> None:
    """Write the table to a file, either whole or not at all."""
    content = _WRITERS[path.suffix.lower()](rows)
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".stretto-") as folder:
            part = Path(folder, path.name)
            part.write_bytes(content)
            part.replace(path)
    except OSError as error:
        raise StrettoError(f"cannot write {path}: {error.strerror}.") from None
