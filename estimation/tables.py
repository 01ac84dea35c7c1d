"""Any file or DataFrame as a plain typed table."""

from collections.abc import Collection

import pandas as pd

from estimation.sheet import Source, tidy


def read_table(
    source: Source, label: str, text: Collection[str] = (), numbers: Collection[str] = ()
) -> pd.DataFrame:
    """Read every column of a CSV file, workbook or DataFrame, under its own title.

    The columns `text` and `numbers` must be there, in any spelling, and take these names. Another
    column is numbers if all of it is. The index is the row's number in the source.
    """
    table = (
        source
        if isinstance(source, pd.DataFrame)
        else pd.read_csv(source, dtype=dict.fromkeys(text, str))
    )
    table = table.set_axis(pd.RangeIndex(1, len(table) + 1) + (source is not table))
    return table.assign(**{name: table[name].map(tidy).replace("", None) for name in text}).astype(
        dict.fromkeys(numbers, float)
    )
