"""The account of every row that was read: what became of it, and why."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, get_args

import numpy as np
import pandas as pd

from estimation.arrays import Ints

# A row that holds several tests counts under the first of their fates.
Fate = Literal[
    "implausible",
    "used",
    "retest",
    "duplicate",
    "unmatched",
    "excluded",
    "no score",
    "other measure",
    "blank",
]
FATES: tuple[Fate, ...] = get_args(Fate)


class Entry(NamedTuple):
    """Rows that share a fate and a reason."""

    fate: Fate
    reason: str
    places: Sequence[tuple[str, str]]  # files, each with the title of a column
    place: Ints
    row: Ints
    value: Ints
    values: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Account:
    """What became of each row under a header. docs/check.md lists the fates."""

    entries: tuple[Entry, ...] = ()

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The file, row, column, value, fate and reason of each row, or test of a wide row."""
        return _lines(self.entries)

    @cached_property
    def counts(self) -> pd.DataFrame:
        """The number of `rows` of each `file` and `fate`, and of `entries` in `Account.rows`."""
        lines = self.rows.assign(fate=pd.Categorical(self.rows.fate, FATES))
        once = lines.sort_values("fate", kind="stable").drop_duplicates(["file", "row"])
        sizes = {
            name: table.groupby(["file", "fate"], observed=True).size()
            for name, table in (("entries", lines), ("rows", once))
        }
        counts = pd.DataFrame(sizes).fillna(0).astype(int).sort_index().reset_index()
        return counts[["file", "fate", "rows", "entries"]].astype({"file": str, "fate": str})

    def set_aside(self) -> pd.DataFrame:
        """Return the file, row and reason of everything that plays no part in the records."""
        unused = [entry for entry in self.entries if entry.fate not in ("used", "retest")]
        return _lines(unused)[["file", "row", "reason"]].astype({"file": str, "reason": str})

    def __repr__(self) -> str:
        totals = self.counts.groupby("fate", sort=False).rows.sum()
        return f"Account({', '.join(f'{rows:,} {fate}' for fate, rows in totals.items())})"


def _lines(entries: Sequence[Entry]) -> pd.DataFrame:
    entries = [entry for entry in entries if len(entry.row)]
    same = [np.zeros_like(entry.row) for entry in entries]
    places = [entry.place for entry in entries]
    file = _labels([[file for file, _ in entry.places] for entry in entries], places)
    row = np.concatenate([np.empty(0, dtype=np.int64), *(entry.row for entry in entries)])
    columns = {
        "file": file,
        "row": row,
        "column": _labels([[title for _, title in entry.places] for entry in entries], places),
        "value": _labels([list(entry.values) for entry in entries], [e.value for e in entries]),
        "fate": _labels([[entry.fate] for entry in entries], same),
        "reason": _labels([[entry.reason] for entry in entries], same),
    }
    order = np.lexsort((columns["column"].codes, row, file.codes))
    return pd.DataFrame({name: values[order] for name, values in columns.items()})


def _labels(texts: list[list[str]], codes: list[Ints]) -> pd.Categorical:
    """Join the entries' labels, each of which has codes into its own texts."""
    flat = np.array([text for each in texts for text in each], dtype=object)
    names, recode = np.unique(flat, return_inverse=True)
    offsets = np.cumsum([0, *map(len, texts)])
    joined = [recode[offset + each] for offset, each in zip(offsets, codes, strict=False)]
    return pd.Categorical.from_codes(np.concatenate([recode[:0], *joined]), names)
