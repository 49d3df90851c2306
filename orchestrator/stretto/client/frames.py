"""`client.map`: a structure for each row of a data frame."""

import contextlib
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import narwhals as nw

from stretto.client.rows import RowsJob
from stretto.client.run import Run
from stretto.definitions.base import Structure
from stretto.templates.render import to_text
from stretto_drivers.errors import StrettoError


class FrameJob(RowsJob):
    def __init__(
        self, structure: Structure, frame: Any, given: Mapping[str, Any], files: Sequence[str]
    ) -> None:
        try:
            self._frame = nw.from_native(frame, eager_only=True)
        except TypeError:
            raise StrettoError(
                f"map() takes a pandas or Polars frame, not a {type(frame).__name__}. For a list, use a MapTask."
            ) from None
        except nw.exceptions.DuplicateError:
            raise StrettoError("the frame has two columns of one name. Rename one.") from None
        if not self._frame.shape[0] or not self._frame.shape[1]:
            raise StrettoError("the frame is empty, so there is nothing to run.")
        columns = {str(column.name): _values(column) for column in self._frame.iter_columns()}
        rows = (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))
        super().__init__(
            structure, dict(enumerate(rows)), given, [files] if isinstance(files, str) else files
        )
        for name in self.columns_of_paths():
            warnings.warn(
                f'"{name}" holds paths, which go as text. To send the files, add files=["{name}"].',
                stacklevel=4,
            )

    def filled(self, run: Run) -> Any:
        """The frame with its new columns."""
        frame = self._frame
        for name, found in zip(("result", "error"), self.outcomes(run), strict=True):
            while name in frame.columns:
                name += "_2"
            frame = frame.with_columns(self._column(name, [found.get(place) for place in range(len(frame))]))
        return frame.to_native()

    def _column(self, name: str, values: list[Any]) -> Any:
        """Of the values' own type, if the library has one that holds them all exactly."""
        backend = self._frame.implementation
        if backend.is_pandas() and None in values:  # it would make floats of whole numbers
            column = backend.to_native_namespace().Series(values, name=name, dtype=object)
            return nw.from_native(column, series_only=True)
        if not all(isinstance(value, str | None) for value in values) or backend.is_pandas():
            with contextlib.suppress(Exception):  # each library has errors of its own
                if _values(column := nw.new_series(name, values, backend=backend)) == values:
                    return column
        texts = [None if value is None else to_text(value) for value in values]
        return nw.new_series(name, texts, nw.String(), backend=backend)


def _values(column: Any) -> list[Any]:
    """As Python's own types, with None for each kind of missing value."""
    pairs = zip(column.to_list(), column.is_null().to_list(), strict=True)
    return [None if missing else _plain(value) for value, missing in pairs]


def _plain(value: Any) -> Any:
    return value.to_pydatetime() if hasattr(value, "to_pydatetime") else value
