"""numpy's and pandas's values. Each library is imported only when one of its values is met."""

import functools
import io
from collections.abc import Callable
from typing import Any

from stretto_memory.codec.scalars import zone_of

Parts = tuple[str, list[Any]]


def _library_of(kind: type) -> str | None:
    """Either "numpy" or "pandas", for their classes and those derived from them."""
    roots = (str(base.__module__).partition(".")[0] for base in kind.__mro__)
    return next((root for root in roots if root in ("numpy", "pandas")), None)


library_of: Callable[[type], str | None] = functools.lru_cache(1024)(_library_of)


def python_scalar(value: Any) -> Any:
    """The Python number, text or bytes that equals one of numpy's, or None."""
    import numpy as np

    plain = value.item() if isinstance(value, np.generic) and value.dtype.kind not in "mMV" else None
    return None if isinstance(plain, np.generic) else plain


def split_numpy(value: Any) -> Parts | None:
    import numpy as np

    if isinstance(value, np.ma.MaskedArray):
        return "numpy.masked", [np.asarray(value.data), np.ma.getmaskarray(value)]
    if not isinstance(value, np.ndarray | np.generic):
        return None
    if value.dtype.kind in "OT":
        return "numpy.objects", [value.ravel().tolist(), list(value.shape), value.dtype.kind]
    if value.dtype.hasobject:
        return None
    data = io.BytesIO()
    np.save(data, np.asarray(value, order="C"), allow_pickle=False)
    return "numpy.array", [data.getvalue(), isinstance(value, np.generic)]


def _array(data: bytes, scalar: bool) -> Any:
    import numpy as np

    found = np.load(io.BytesIO(data), allow_pickle=False)
    return found[()] if scalar else found


def _objects(parts: list[Any], shape: list[int], kind: str) -> Any:
    import numpy as np

    return np.fromiter(parts, object, len(parts)).astype(kind).reshape(shape)


def _masked(data: Any, mask: Any) -> Any:
    import numpy as np

    return np.ma.MaskedArray(data, mask)


def split_pandas(value: Any) -> Parts | None:
    import numpy as np
    import pandas as pd

    def column(of: Any) -> Any:
        return of.to_numpy() if isinstance(of.dtype, np.dtype) else of.array

    parts: list[Any]
    match value:
        case pd.DataFrame():
            parts = [
                "frame",
                [column(each) for _, each in value.items()],
                value.index,
                value.columns,
                value.attrs,
            ]
        case pd.Series():
            parts = ["series", column(value), value.index, value.name, value.attrs]
        case pd.RangeIndex():
            parts = ["range", range(value.start, value.stop, value.step), value.name]
        case pd.MultiIndex():
            parts = ["levels", list(value.levels), list(map(np.asarray, value.codes)), list(value.names)]
        case pd.Index():
            stepped = isinstance(value, pd.DatetimeIndex | pd.TimedeltaIndex)
            parts = ["index", column(value), value.name, value.freqstr if stepped else None]
        case pd.Categorical():
            parts = ["categorical", value.codes, value.categories, value.ordered]
        case pd.arrays.DatetimeArray() if value.tz is not None:
            parts = ["moments", np.asarray(value.tz_convert(None)), value.tz]
        case pd.api.extensions.ExtensionArray() if value.dtype == str(value.dtype):
            parts = ["extension", list(value), str(value.dtype)]
        case pd.Timestamp():
            parts = ["moment", value.asm8, zone_of(value)]
        case pd.Timedelta():
            parts = ["duration", value.asm8]
        case pd.Period():
            parts = ["period", value.ordinal, value.freqstr]
        case pd.Interval():
            parts = ["interval", value.left, value.right, value.closed]
        case _ if value is pd.NA or value is pd.NaT:
            parts = ["missing", value is pd.NaT]
        case _:
            return None
    return "pandas", parts


def _pandas(*parts: Any) -> Any:
    import pandas as pd

    match parts:
        case "frame", columns, index, names, attrs:
            # Each with its own dtype, or pandas would infer another for a column of objects.
            found = pd.DataFrame(
                {place: pd.Series(each, dtype=each.dtype) for place, each in enumerate(columns)},
                index=range(len(index)),
            )
            found.index, found.columns, found.attrs = index, names, attrs
            return found
        case "series", column, index, name, attrs:
            found = pd.Series(column, index, column.dtype, name)
            found.attrs = attrs
            return found
        case "range", numbers, name:
            return pd.RangeIndex.from_range(numbers, name)
        case "levels", levels, codes, names:
            return pd.MultiIndex(levels, codes, names=names)
        case "index", column, name, step:
            found = pd.Index(column, column.dtype, name=name, tupleize_cols=False)
            return _stepped(found, step) if step else found
        case "categorical", codes, categories, ordered:
            return pd.Categorical.from_codes(codes, categories, ordered)
        case "moments", in_utc, zone:
            return pd.DatetimeIndex(in_utc).tz_localize("UTC").tz_convert(zone).array
        case "extension", members, dtype:
            return pd.array(members, dtype)
        case "moment", in_utc, zone:
            return pd.Timestamp(in_utc, tz="UTC").tz_convert(zone)
        case "duration", length:
            return pd.Timedelta(length)
        case "period", ordinal, step:
            return pd.Period(ordinal=ordinal, freq=step)
        case "interval", left, right, closed:
            return pd.Interval(left, right, closed)
    return pd.NaT if parts[1] else pd.NA


def _stepped(index: Any, step: str) -> Any:
    try:
        return type(index)(index, freq=step)
    except ValueError:  # a calendar with holidays of its own, which its name does not tell
        return index


JOINS: dict[str, Callable[..., Any]] = {
    "numpy.array": _array,
    "numpy.objects": _objects,
    "numpy.masked": _masked,
    "pandas": _pandas,
}


def as_builtins(value: Any) -> Any:
    """A numpy or pandas value as lists, dicts and scalars. A table gives its rows."""
    if library_of(type(value)) == "numpy":
        dated = getattr(value, "dtype", None) is not None and value.dtype.kind in "mM"
        found = value.astype(str).tolist() if dated else value.tolist()
        return str(found) if type(found) is type(value) else found  # Python has no long double
    import pandas as pd

    if isinstance(value, pd.DataFrame | pd.Series):
        numbered = value.index.names == [None] and value.index.dtype.kind == "i"
        if isinstance(value, pd.Series):
            return value.tolist() if isinstance(value.index, pd.RangeIndex) else value.to_dict()
        table = value if numbered else value.reset_index(allow_duplicates=True)
        names, rows = table.columns.tolist(), table.itertuples(index=False, name=None)
        return (
            [dict(zip(names, row, strict=True)) for row in rows]
            if table.columns.is_unique
            else [names, *rows]
        )
    if value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, pd.Timestamp | pd.Timedelta):
        return value.isoformat()
    return value.tolist() if hasattr(value, "tolist") else str(value)
