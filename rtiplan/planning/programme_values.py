"""What a seat in each programme is taken to add, where programmes and skills compete.

A difference that chance could explain must not move a child from one programme to another. So
programmes are valued alike, in SDs of their skills, until one is shown to be behind another.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from rtiplan.estimation.arrays import Bools, Floats, group_means
from rtiplan.estimation.growth.model import GrowthModel
from rtiplan.estimation.growth.programmes import Offer
from rtiplan.estimation.posterior import Z_95


class Valued(NamedTuple):
    """Each array has an entry for each programme."""

    departure: Floats  # of its effect from its tier's average, in its skill's scaled points a year
    variance: Floats  # of that departure
    rank: np.ndarray  # 0, or one more than that of the last programme shown to be ahead of it
    shown: Bools  # its skill's tier is shown to help, and nothing sets this programme apart


def value_programmes(
    models: Sequence[GrowthModel], skill: Sequence[int], tier: Sequence[int], name: Sequence[str]
) -> Valued:
    """Pool the programmes that the evidence does not tell apart. `skill` indexes `models`."""
    rows = []
    for index, level, programme in zip(skill, tier, name, strict=True):
        effect, unit = models[index].process.effect, models[index].typical_spread
        offer = Offer.average(1)
        if level == 2 and effect.programmes:
            offer = effect.programmes.offer(pd.DataFrame({programme: [1.0]}))
        average, sign = effect.mean[level - 2], effect.sign[level - 2]
        variance = effect.covariance[level - 2, level - 2] + offer.variance[0]
        # No estimate, or one of Tier 3 that no fair comparison stands behind, sets nothing apart.
        if not sign and (level == 3 or not variance):
            variance = np.inf
        shown = sign > 0 and not offer.unproven[0]
        rows.append((average, offer.mean[0], offer.variance[0], variance, unit, shown))
    average, departure, of_programme, variance, unit, shown = np.array(rows).T
    mean, variance = (average + departure) / unit, variance / unit**2

    # Within a skill's tier, the fit has already pooled the programmes that it cannot tell apart.
    kind = np.array(skill) * 2 + np.array(tier)
    on_record = of_programme == 0
    on_record |= [
        bool(models[k].process.effect.programmes.has(n)) for k, n in zip(skill, name, strict=True)
    ]
    settled = (kind[:, None] == kind) & on_record[:, None] & on_record
    margin = np.where(settled, 1e-9, Z_95 * np.sqrt(variance[:, None] + variance))
    ahead, rank = mean[:, None] - mean > margin, np.zeros(len(mean), dtype=np.int64)
    for each in np.argsort(-mean, kind="stable"):
        rank[each] = np.max(rank[ahead[:, each]] + 1, initial=0)
    pooled = group_means(mean, rank, 1 / np.maximum(variance, 1e-12))[rank]
    if shown.any():
        # Else a cheap one that may do nothing could take the money of those that are shown to help.
        pooled = np.where((rank > 0) & (shown == 0), np.minimum(pooled, 0), pooled)
    return Valued(pooled * unit - average, of_programme, rank, shown > 0)
