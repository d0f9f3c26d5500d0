"""All the data of an array, a table or a database's row, whose `str` shows only a part.

Each is known by the module of its class, so that none of these libraries has to be imported.
"""

import math
from datetime import datetime
from typing import Any

_LIBRARIES = {"numpy", "pandas", "polars", "pyarrow", "sqlite3"}


def is_table(value: Any) -> bool:
    return any(kind.__module__.partition(".")[0] in _LIBRARIES for kind in type(value).__mro__)


def cells_in(table: Any) -> int:
    shape = getattr(table, "shape", ())
    return math.prod(shape) if isinstance(shape, tuple) else 1


def data_of(table: Any) -> Any:
    """As plain values, or the same object if it is none of the known kinds."""
    kind = type(table)
    if hasattr(kind, "to_csv"):  # pandas, whose index can be data too
        return table.to_csv(lineterminator="\n")
    if isinstance(table, datetime) and math.isnan(table.year):  # its missing time
        return None
    if hasattr(kind, "astype") and getattr(table.dtype, "kind", None) in ("M", "m"):
        return table.astype(str).tolist()  # numpy's times would otherwise be bare numbers
    for method in ("tolist", "to_dicts", "to_pylist", "to_list"):
        if hasattr(kind, method):
            return getattr(table, method)()
    if kind.__name__ == "Row":
        columns = list(zip(table.keys(), table, strict=True))
        names_are_unique = len(dict(columns)) == len(columns)
        return dict(columns) if names_are_unique else columns
    return table
