"""Tasks that work through text of any length."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from stretto.definitions.base import Rules, Task
from stretto.definitions.fields import ChatAlias, Count, Data, Role, Schema, Value, as_tuple

RowFormat = Literal["rows", "csv"]


def _column_names(columns: Any) -> tuple[Any, ...]:
    return tuple(map(str.strip, columns.split(","))) if isinstance(columns, str) else as_tuple(columns)


Columns = Annotated[Sequence[str], Role("data", _column_names)]


class TextSummaryTask(Task, frozen=True, tag="text_summary"):
    """Summarise `input`, which is text, an artifact, or a list or dict of them."""

    input: Value
    rules: Rules = ()
    max_tokens: Count | None = None
    model: ChatAlias = "default"
    params: Data = {}


class ExtractionTask(Task, frozen=True, tag="extraction"):
    """Extract from `input` a list: of dicts of text by `columns`, or of values that fit `output_schema`.

    With `format="csv"`, the rows come as CSV text. With `pages`, each item also has the "source" and the "page"
    where it stands. With `one`, the output is one such value for the whole input, and no list.
    """

    input: Value
    columns: Columns = ()
    output_schema: Schema | None = None
    format: RowFormat = "rows"
    rules: Rules = ()
    max_tokens: Count | None = None
    model: ChatAlias = "default"
    params: Data = {}
    pages: bool = False
    one: bool = False

    def problems(self) -> Iterator[str]:
        schema = self.output_schema if isinstance(self.output_schema, dict) else {}
        named = {*self.columns, *schema.get("properties", ())}
        if self.pages and (taken := named & {"source", "page"}):
            yield f'`pages=True` adds "{min(taken)}" to each item. Give your own field another name.'
        if not self.columns and self.output_schema is None:
            yield "give either `columns` or `output_schema`."
        yield from shape_problems(self.columns, self.output_schema, self.format)


def shape_problems(columns: Sequence[str], schema: Any, format: RowFormat) -> Iterator[str]:
    if columns and schema is not None:
        yield "give either `columns` or `output_schema`, not both."
    if len(set(columns)) < len(columns) or not all(map(str.strip, columns)):
        yield "each of the `columns` needs a name of its own."
    if format == "csv" and schema is not None:
        yield '`format="csv"` needs `columns`, not `output_schema`.'
