"""The paper's exclusions, and the account of every student and response that they set aside."""

import numpy as np
import pandas as pd

from rtiplan.estimation.arrays import Bools, Ints, group_means
from rtiplan.estimation.errors import NotEstimableError
from rtiplan.estimation.lps.study import LpsSettings
from rtiplan.estimation.lps.traits import item_sets
from rtiplan.estimation.privacy import few

_FEWEST_IN_SET = 30


class Exclusions:
    """Which students and responses are still in, and why the others are not."""

    def __init__(self, responses: pd.DataFrame, students: int) -> None:
        self.student = responses["student"].cat.codes.to_numpy()
        self.item = responses["item"].cat.codes.to_numpy()
        self.value = responses["response"].to_numpy()
        self.students, self.responses = np.ones(students, bool), np.ones(len(responses), bool)
        self._counts: dict[str, tuple[int, int, int]] = {}

    def has_log(self) -> Bools:
        return np.bincount(self.student[self.responses], minlength=len(self.students)) > 0

    def drop_responses(self, reason: str, bad: Bools, students: int = 0, items: int = 0) -> None:
        self._counts[reason] = (students, items, int((bad & self.responses).sum()))
        self.responses &= ~bad

    def drop_students(self, reason: str, bad: Bools) -> None:
        self.drop_responses(reason, bad[self.student], students=int((bad & self.students).sum()))
        self.students &= ~bad

    def drop_items(self, rare: float, by_set: bool) -> None:
        """If `by_set`, an item is rare among the students of its own set of linked items."""
        kept = pd.DataFrame({"student": self.student, "value": self.value})[self.responses]
        by_item = kept.groupby(self.item[self.responses])
        low, high = by_item["value"].min(), by_item["value"].max()
        students = self.has_log().sum()
        if by_set and len(kept):
            item = self.item[self.responses]
            item_set = item_sets(kept["student"].to_numpy(), item)
            in_set = kept["student"].groupby(item_set[item]).nunique()[item_set[low.index]]
            students = np.where(in_set < _FEWEST_IN_SET, students, in_set)
        scarce = by_item["student"].nunique() < rare * students
        constant = (low == high) & ~scarce
        mastered = constant & (high == 1) & (high.max() == 1)
        for reason, bad in (
            ("rare sections", scarce),
            ("sections that everyone masters", mastered),
            ("other sections with one response from everyone", constant & ~mastered),
        ):
            self.drop_responses(reason, np.isin(self.item, bad.index[bad]), items=int(bad.sum()))

    def account(self) -> pd.DataFrame:
        columns = ["students", "items", "responses"]
        return pd.DataFrame.from_dict(self._counts, "index", columns=columns).rename_axis("reason")

    def account_in_words(self) -> str:
        parts = [
            f"{reason} ({counts[2]:,})" for reason, counts in self._counts.items() if counts[2]
        ]
        return f"Responses set aside: {', '.join(parts)}." if parts else "None was set aside."


def poorly_logged(
    settings: LpsSettings,
    arm: Bools,
    logged: Bools,
    block: Ints,
    groups: dict[str, Ints],
    notes: list[str],
) -> Bools:
    """Mark the students in blocks where a treated school, the coarsest group, lacks its logs."""
    limit, nobody = settings.max_unlogged, np.zeros(len(arm), bool)
    if limit is None or not logged.any():
        return nobody
    school = [*groups.values()][-1] if groups else block
    lacking = group_means(~logged[arm], school[arm])[school[arm]] >= limit - 1e-12
    if not settings.block:
        if lacking.any():
            notes.append(
                f"{few(lacking.sum())} treated students are in schools that lack {limit:.0%} of "
                "their logs or more. With no blocks to set aside whole, they stay in."
            )
        return nobody
    bad = np.isin(block, block[arm][lacking])
    if bad[arm].all():
        raise NotEstimableError(
            f"In every block a treated school lacks {limit:.0%} of its logs or more. Check the "
            "IDs in the responses, or keep every block with max_unlogged=None."
        )
    return bad
