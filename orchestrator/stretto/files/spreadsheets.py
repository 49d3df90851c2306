"""CSV that a spreadsheet opens as text and numbers, never as formulas."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from stretto.templates.render import to_text

# An amount or a phone number. With no letter but an exponent's, it can call nothing.
_NUMBER = re.compile(r"[+-]? ?[$€£¥]?\d[\d .,()/-]*([eE][+-]?\d+)? ?[%$€£¥]?", re.ASCII)
# A spreadsheet that expects another separator ignores our quotes, and starts a cell after ; or a break too.
# Some also take the full-width signs.
_LEAD, _SIGN = r"(?:[^\S\t\r\n]|[\"\0])*", r"[=+\-@\uff1d\uff0b\uff0d\uff20]"
_FORMULA = re.compile(rf"(?:^|(?<=[;\t\r\n]))(?={_LEAD}{_SIGN})")
_FORMULA_AFTER_COMMA = re.compile(rf"(?<=,)(?={_LEAD}{_SIGN})")
_FORMULA_IN_TABLE = re.compile(
    rf"(?:^\ufeff?|(?<=[,;\t\r\n])){_LEAD}(?={_SIGN})(?![+-][0-9.]+(?:[eE][+-]?[0-9]+)?\"?(?:[,;\t\r\n]|$))"
)


def _cell(value: Any, separator: str) -> str:
    text = "" if value is None else to_text(value)
    if _NUMBER.fullmatch(text):
        return text
    return _FORMULA.sub("'", text if separator == "," else _FORMULA_AFTER_COMMA.sub("'", text))


def to_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> str:
    return cells_to_csv([columns, *([row.get(name) for name in columns] for row in rows)])


def cells_to_csv(rows: Iterable[Iterable[Any]], separator: str = ",") -> str:
    csv.writer(out := io.StringIO(), delimiter=separator).writerows(
        [_cell(value, separator) for value in row] for row in rows
    )
    return out.getvalue()


def without_formulas(table: str) -> str:
    """A table that a model wrote whole, in any separator. Only marks are added."""
    return _FORMULA_IN_TABLE.sub(r"\g<0>'", table)
