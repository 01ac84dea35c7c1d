"""The Lagrangian relaxation: limits hold on average, and each has a price in each period."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import spsolve

from estimation.arrays import Bools, Floats, Ints
from rtiplan.planning.problem import Problem
from rtiplan.planning.sweeps import Chain, Demand, demand

TOLERANCE = 1e-4
"""How far the bound may lie above the relaxation's optimum, as a share of it."""

_HOT, _COOLING = 0.1, 0.2  # in units of the largest gain from one seat
_MOST_STEPS = 200
_DENSE = 150  # limits and resources, up to which dense algebra is quicker


class Market(NamedTuple):
    """A row for each cap's cell and period, cap by cap, and last for each purse's cell."""

    matrix: sparse.csr_array  # (rows, pools * resources): what one seat takes of each row
    capacity: Floats
    pools: int


class Prices(NamedTuple):
    """A solution of the dual. Prices are in the units of the chain's rewards."""

    rows: Floats  # the price of each row of the market
    pools: Floats  # (pools, resources): the sum that a seat costs
    use: Floats  # (pools, resources): the expected seats taken
    temperature: Floats  # (pools,): at which that use was found


def market_of(problem: Problem) -> Market:
    """Return the problem's limits as a matrix. Money is counted by `coin`."""
    member, periods, tiers = problem.pool_member, problem.periods, problem.actions - 1
    column = np.arange(len(member) * periods * tiers).reshape(len(member), periods, tiers)
    entries, capacity, rows = [], [], 0
    for cap in problem.caps:
        row = rows + cap.cell[member, None] * periods + np.arange(periods)
        entries.append(np.broadcast_arrays(1.0, row, column[:, :, cap.action - 1]))
        capacity.append(cap.seats.ravel())
        rows += cap.seats.size
    if purse := problem.spendable:
        cost = np.outer(problem.year.lengths, purse.costs[1:]) / coin(problem)
        entries.append(np.broadcast_arrays(cost, rows + purse.cell[member, None, None], column))
        capacity.append(purse.money / coin(problem))
        rows += len(purse.money)
    value, row, at = (np.concatenate(parts, axis=None) for parts in zip(*entries, strict=True))
    matrix = sparse.csr_array((value, (row, at)), shape=(rows, column.size))
    return Market(matrix, np.concatenate(capacity), len(member))


def coin(problem: Problem) -> float:
    """Return the cost of an average period in Tier 2, which puts money on the scale of seats."""
    assert problem.purse
    return problem.purse.costs[1] * problem.year.lengths.mean()


def find_prices(
    chain: Chain, market: Market, tolerance: float = TOLERANCE, start: Floats | None = None
) -> Prices:
    """Minimise the smoothed dual by damped Newton steps, and cool it until it is near the true one.

    Parts of the district that share no limit take their steps side by side, each with its own
    temperature and trust radius. The temperature times the entropy bounds the smoothing's error.
    """
    matrix, capacity, pools = market
    part, pool_part = _parts(market)
    parts = int(max(part.max(), pool_part.max())) + 1
    if max(matrix.shape) <= _DENSE:
        matrix = matrix.toarray()
    transposed = matrix.T

    def by_part(values: Floats, index: Ints = part) -> np.ndarray:
        return np.bincount(index, values, parts)

    def demand_at(rows: Floats, active: Bools) -> tuple[Demand, Floats]:
        prices = (transposed @ rows).reshape(pools, -1)
        found = demand(chain, prices, heat[pool_part], active[pool_part])
        return found, by_part(found.value, pool_part) + by_part(rows * capacity)

    heat = np.full(parts, _HOT if start is None else _HOT * _COOLING)
    rows = np.full(len(part), 0.5 / matrix.sum(axis=0).max()) if start is None else start
    radius, active = 3 * heat, np.ones(parts, dtype=bool)
    now, dual = demand_at(rows, active)
    for _ in range(_MOST_STEPS):
        slack = capacity - matrix @ now.use.ravel()
        misfit = by_part(np.where(slack < 0, -slack, slack * np.minimum(rows / heat[part], 1)))
        entropy = by_part(now.entropy, pool_part)
        allowed = tolerance * np.maximum(np.abs(dual), 0.1)
        cold = heat * entropy <= allowed
        settled = misfit <= np.where(cold, 0.03, 0.3) * entropy + 0.1 * allowed
        active &= ~(settled & cold) & (radius > 1e-6 * heat)
        if not active.any():
            break
        damping = (np.abs(slack) + 1e-3 * tolerance) / radius[part]
        step = _newton_step(matrix, now.curvature, damping, slack, rows, active[part])
        cooling = settled & active
        radius = np.where(cooling, heat, radius)
        heat = np.where(cooling, heat * _COOLING, heat)
        trial, trial_dual = demand_at(rows + step, active)
        fall, promised = dual - trial_dual, -by_part(slack * step)
        taken = active & (cooling | (fall > 0))
        change = np.where(fall > 0.35 * promised, 2.0, 0.7)
        longest = np.zeros(parts)
        np.maximum.at(longest, part, np.abs(step))
        shorter = np.clip(longest, 1e-7 * heat, radius) / 3
        radius = np.where(taken, radius * np.where(cooling, 1, change), shorter)
        rows, dual = np.where(taken[part], rows + step, rows), np.where(taken, trial_dual, dual)
        for kept, tried in zip(now, trial, strict=True):
            kept[taken[pool_part]] = tried[taken[pool_part]]
    return Prices(rows, (transposed @ rows).reshape(pools, -1), now.use, heat[pool_part])


def _parts(market: Market) -> tuple[Ints, Ints]:
    """Label the rows and the pools, so that those with different labels share nothing."""
    rows, columns = market.matrix.shape
    if market.pools == 1:
        return np.zeros(rows, dtype=np.int64), np.zeros(1, dtype=np.int64)
    row, column = market.matrix.nonzero()
    links = (np.ones(len(row)), (row, rows + column // (columns // market.pools)))
    graph = sparse.csr_array(links, shape=(rows + market.pools,) * 2)
    labels = connected_components(graph, directed=False)[1].astype(np.int64)
    return labels[:rows], labels[rows:]


def _newton_step(
    matrix: Floats | sparse.csr_array,
    curvature: Floats,
    damping: Floats,
    gradient: Floats,
    rows: Floats,
    active: Bools,
) -> Floats:
    """Return the step that minimises the quadratic model, and leaves no price below zero."""
    pools, resources, _ = curvature.shape
    if isinstance(matrix, np.ndarray):
        weighted = matrix.reshape(-1, pools, resources).swapaxes(0, 1) @ curvature
        hessian = weighted.swapaxes(0, 1).reshape(matrix.shape) @ matrix.T
        hessian += np.diag(damping + 1e-12 * hessian.diagonal())
    else:
        blocks = sparse.bsr_array((curvature, np.arange(pools), np.arange(pools + 1)))
        hessian = matrix @ blocks.tocsr() @ matrix.T
        hessian = (hessian + sparse.diags_array(damping + 1e-12 * hessian.diagonal())).tocsr()
    pinned = active & (rows <= 0) & (gradient > 0)
    for _ in range(6):
        step, free = np.where(pinned, -rows, 0.0), np.flatnonzero(active & ~pinned)
        system, pull = hessian[free][:, free], -(gradient + hessian @ step)[free]
        if len(free):
            step[free] = (spsolve if sparse.issparse(system) else np.linalg.solve)(system, pull)
        binding = active & np.where(pinned, gradient + hessian @ step > 0, rows + step < 0)
        if (binding == pinned).all():
            break
        pinned = binding
    return np.maximum(step, -rows)
