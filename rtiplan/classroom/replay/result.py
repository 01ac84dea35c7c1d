"""The result of `replay`."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from rtiplan.estimation.privacy import two_figures

AS_PLACED = "as placed"
_WORTH_SAYING = 0.05  # a share of seats that rest on the model alone, or a change in their number
_ROUNDING = 1e-6
_SAME = 0.01  # a change in the gain, as a share of it, that nobody would notice


@dataclass(frozen=True, eq=False, repr=False)
class Replay:
    """`draws` has a table for each quantity: a row for each draw, and a column for each rule."""

    draws: dict[str, pd.DataFrame]
    level: float
    student_years: int
    verdict_stands: bool

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for what happened, and one for each rule. docs/replay.md lists the columns."""
        gain, ends = self.draws["gain"], [(1 - self.level) / 2, (1 + self.level) / 2]
        difference = gain.sub(gain[AS_PLACED], axis=0)
        difference = difference.mask(difference.abs() < _ROUNDING * gain.abs().max(axis=None), 0.0)
        ratio = gain.div(gain[AS_PLACED], axis=0)
        columns = {"gain": gain.mean()}
        columns["lower"], columns["upper"] = map(gain.quantile, ends)
        columns["difference"] = difference.mean()
        columns["difference_lower"], columns["difference_upper"] = map(difference.quantile, ends)
        columns["ratio"] = gain.mean() / columns["gain"][AS_PLACED]
        columns["ratio_lower"], columns["ratio_upper"] = map(ratio.quantile, ends)
        columns["better"] = (difference > 0).mean().where(difference.any())
        for name in ("reached", "seat_years", "moved", "extrapolated"):
            columns[name] = self.draws[name].mean()
        return pd.DataFrame(columns, gain.columns).rename_axis("rule")

    @property
    def summary(self) -> list[str]:
        """The result in plain words: a paragraph on what happened, and one on each rule."""
        real = self.table.loc[AS_PLACED]
        opening = (
            f"As the seats were really given out, Tier 2 closed {_number(real.gain)} points of the "
            f"students' shortfall below the benchmark, summed over students and years ("
            f"{self.level:.0%} interval {_number(real.lower)} to {_number(real.upper)})."
        )
        if not self.verdict_stands:
            opening += (
                " A check of the design failed, so the estimate behind these figures may be "
                "biased, and no rule can be called better or worse."
            )
        return [opening, *(self._on(name, row) for name, row in self.table[1:].iterrows())]

    def _on(self, name: str, row: pd.Series) -> str:
        real, lower, upper = self.table.loc[AS_PLACED], row.difference_lower, row.difference_upper
        verdict = "the records cannot tell whether it would have done better or worse"
        if max(abs(lower), abs(upper)) <= _SAME * abs(real.gain):
            verdict = "it would have done about the same"
        elif self.verdict_stands and lower * upper > 0:
            verdict = f"it would have done {'better' if lower > 0 else 'worse'}"
        text = (
            f"{name}: {verdict}. The change is {_number(row.difference, '+')} points "
            f"({_number(lower, '+')} to {_number(upper, '+')})."
        )
        if abs((seats := row.seat_years / real.seat_years) - 1) >= _WORTH_SAYING:
            text += f" It takes {seats:.2f} times the seats."
        if row.extrapolated >= _WORTH_SAYING:
            text += (
                f" {row.extrapolated:.0%} of its seats go to students with scores at which almost "
                "nobody was seated, so that part rests on the model alone."
            )
        return text

    def __repr__(self) -> str:
        return "\n\n".join([*self.summary, self.table.T.round(2).to_string()])


def _number(value: float, sign: str = "") -> str:
    return f"{two_figures(value):{sign},.12g}"
