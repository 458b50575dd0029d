"""Result tables: what `sweep`, `explore` and `compare` return. Each row names the version of its format."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from ethos_cp.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
_VERSION_COLUMN = "format_version"


def frame_of(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> pd.DataFrame:
    """Whole numbers stay whole beside missing values."""
    import pandas as pd

    cells = {name: [row[index] for row in rows] for index, name in enumerate(columns)}
    return pd.DataFrame({name: pd.array(values) if values else [] for name, values in cells.items()})


def result_table(rows: Iterable[Mapping[str, object]], leading: Sequence[str] = ()) -> pd.DataFrame:
    """The `leading` columns exist even if no row has them."""
    body = list(rows)
    names = dict.fromkeys([*leading, *(name for row in body for name in row if name != _VERSION_COLUMN)])
    return frame_of(list(names), [[row.get(name) for name in names] for row in body]).assign(
        **{_VERSION_COLUMN: FORMAT_VERSION}
    )


def read_results(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Reads a CSV file of `explore`, `compare`, a sweep or the benchmark, from this release or an earlier one."""
    import pandas as pd

    try:
        with open(path, encoding="utf-8") as file:
            table = pd.read_csv(file, dtype_backend="numpy_nullable", keep_default_na=False, na_values=[""])
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise InputError(f"{path} is not a CSV file: give a result table") from None
    if _VERSION_COLUMN not in table:
        raise InputError(f"{path} has no {_VERSION_COLUMN} column: give a result table that ethos-cp wrote")
    if not table[_VERSION_COLUMN].isin(range(1, FORMAT_VERSION + 1)).all():
        raise InputError(f"{path} has a format other than version {FORMAT_VERSION}: upgrade ethos-cp")
    return table
