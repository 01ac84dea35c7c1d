"""Solving one decision: the prices, the seats, and how far they can be from the best."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from estimation.arrays import Floats, Ints, group_ids
from rtiplan.planning.prices import TOLERANCE, Market, Prices, coin, find_prices, market_of
from rtiplan.planning.problem import Problem
from rtiplan.planning.process import Process, build_process
from rtiplan.planning.seating import Hall, Pace, Queue, assign
from rtiplan.planning.sweeps import BARRED, draw_next, worths

_SIMULATED_STUDENTS, _MOST_YEARS = 20_000, 2_000


@dataclass(frozen=True, eq=False)
class Decision:
    """The first period's seats. With `by_need`, no estimate of the effect ranks anybody."""

    problem: Problem
    by_need: bool = False
    tolerance: float = TOLERANCE

    @cached_property
    def process(self) -> Process:
        return build_process(self.problem)

    @cached_property
    def market(self) -> Market:
        return market_of(self.problem)

    @cached_property
    def prices(self) -> Prices:
        return find_prices(self.process.chain, self.market, self.tolerance)

    @cached_property
    def is_a_ranking(self) -> bool:
        """Whether the best plan is to rank by gain: one decision, one tier, and nested limits."""
        problem = self.problem
        return (problem.periods, problem.actions, problem.purse) == (1, 2, None) and all(
            group_ids(one.cell, other.cell).max() < max(len(one.seats), len(other.seats))
            for one, other in combinations(problem.caps, 2)
        )

    @property
    def hall(self) -> Hall:
        return Hall(self.problem.caps, self.problem.purse, self.problem.year)

    @cached_property
    def queue(self) -> Queue:
        """The students, with what each seat is worth once its later consequences are counted."""
        problem = self.problem
        # Students far below the benchmark all gain the same, and rounding error must not rank them.
        worth: Floats = (problem.gains / float(np.abs(problem.gains).max() or 1)).round(8)
        helps, toll = worth >= 0, np.zeros(problem.size)
        if self.by_need:
            worth, helps = np.zeros_like(worth), np.ones_like(helps)
        elif not self.is_a_ranking:
            prices, pool, process = self.prices, problem.pool, self.process
            worth = worths(process.chain, prices.pools, prices.temperature, pool, process.start)
            worth, toll = (
                _over_least(worth, 8 if problem.periods == 1 else 4),
                prices.pools[pool, 0],
            )
        return Queue(
            worth, problem.by_need, problem.duties.allowed, helps, problem.commitments, toll
        )

    @cached_property
    def order(self) -> Ints:
        """The students, in their order for a Tier 2 seat."""
        return self.queue.ranked(self.queue.worth[:, 1])

    @cached_property
    def action(self) -> Ints:
        """Each student's tier, less one."""
        problem = self.problem
        if not problem.purse:
            return assign(self.queue, self.hall, None)
        pace = self.pace(0, problem.purse.money)
        if problem.actions == 2 or self.by_need:
            return assign(self.queue, self.hall, pace._replace(tier3=np.round(pace.tier3)))
        # A Tier 3 seat is a large lump of money, so its count is tried both ways.
        fewer, more = (
            assign(self.queue, self.hall, pace._replace(tier3=whole(pace.tier3)))
            for whole in (np.floor, np.ceil)
        )
        cell, students = problem.purse.cell, np.arange(problem.size)
        price = (
            self.prices.rows[-len(problem.purse.money) :] / coin(problem) * (problem.periods > 1)
        )
        net = [
            self.queue.worth[students, action] - price[cell] * self.hall.cost(action, 1)
            for action in (fewer, more)
        ]
        return np.where((np.bincount(cell, net[1] - net[0]) > 0)[cell], more, fewer)

    def pace(self, period: int, money: Floats) -> Pace:
        """Return what to use in a period with `money` (..., cells) left, flattened."""
        seats = self._intended_seats[:, period:]
        assert self.problem.purse
        spend = seats @ self.problem.purse.costs[1:] * self.problem.year.lengths[period:] + 1e-300
        total = spend.sum(axis=1)
        now = np.maximum(money * (spend[:, 0] / total), money - total + spend[:, 0])
        tier3 = seats[:, 0, -1] * np.minimum(now / np.maximum(spend[:, 0], 1e-12), 2)
        if self.by_need:
            tier3 = np.floor(np.minimum(tier3, seats[:, 0, -1]) + 1e-9)
        return Pace(now.ravel(), tier3.ravel())

    @cached_property
    def _intended_seats(self) -> Floats:
        """(purse's cells, periods, tiers above 1): the seats on which to spread the money."""
        problem, purse = self.problem, self.problem.purse
        assert purse
        seats = np.zeros((len(purse.money), problem.periods, problem.actions - 1))
        if not self.by_need:
            use = self.prices.use.reshape(-1, *seats.shape[1:])
            np.add.at(seats, purse.cell[problem.pool_member], use)
            return seats
        # Every seat that the limits allow. Tier 3 is used only where it has seats of its own.
        for action in range(1, problem.actions):
            shares = [
                (cap.seats / np.bincount(cap.cell)[:, None])[cap.cell]
                for cap in problem.caps
                if cap.action == action
            ]
            share = np.min(shares, axis=0).clip(max=1) if shares else float(action == 1)
            np.add.at(seats[..., action - 1], purse.cell, share)
        return seats

    @cached_property
    def bound(self) -> float:
        """No policy that keeps to the limits can expect to gain more than this over no seats."""
        problem = self.problem
        if self.is_a_ranking:
            return self.expected_gain(Decision(problem).action if self.by_need else self.action)
        best = self.student_values(self.prices.pools).sum()
        return float(best + self.prices.rows @ self.market.capacity) * self.process.unit

    def student_values(self, prices: Floats) -> Floats:
        """Return the most that each student can gain, net of these prices (pools, resources)."""
        return self._worths(prices, self.problem.pool, self.process.start, 0)[1].max(axis=1)

    def _worths(
        self, prices: Floats, pool: Ints, points: Ints, period: int
    ) -> tuple[Floats, Floats]:
        """Return each action's exact worth at points of a period, before and after its price."""
        problem = self.problem
        worth = worths(self.process.chain, prices, np.zeros(len(prices)), pool, points, period)
        price = prices.reshape(len(prices), problem.periods, -1)[pool, period]
        return worth, worth - np.pad(price, ((0, 0), (1, 0)))

    def expected_gain(self, first: Ints, seed: int = 0) -> float:
        """Return the gain over no seats of these actions, and of seats by today's prices later.

        Later periods are simulated under the hard limits. A policy's gain is the students' best
        value, less what each choice gives up, plus the prices paid; and that sum has little noise.
        """
        problem = self.problem
        if problem.periods == 1:
            return float(problem.gains[np.arange(problem.size), first].sum())
        process, rng = self.process, np.random.default_rng(seed)
        years = int(np.clip(_SIMULATED_STUDENTS // problem.size, 1, _MOST_YEARS))
        hall = _side_by_side(self.hall, years)
        pool, points, action = (
            np.tile(each, years) for each in (problem.pool, process.start, first)
        )
        everybody, total = np.arange(len(pool)), 0.0
        for period in range(problem.periods):
            worth, net = self._worths(self.prices.pools, pool, points, period)
            if period:
                hall = hall._replace(period=period)
                action = self._later_actions(hall, points, worth, worth[:, 1] - net[:, 1])
                total -= net.max(axis=1).sum()
            total += worth[everybody, action].sum()
            if purse := hall.purse:
                money = purse.money - np.bincount(purse.cell, hall.cost(action, 1))
                hall = hall._replace(purse=purse._replace(money=money.clip(0)))
            if period < problem.periods - 1:
                points = draw_next(process.chain, points, action, rng)
        return float(total) / years * process.unit

    def _later_actions(self, hall: Hall, points: Ints, worth: Floats, toll: Floats) -> Ints:
        process, reward = self.process, self.process.chain.reward[points]
        allowed = reward > BARRED / 2
        queue = Queue(
            np.zeros_like(worth) if self.by_need else _over_least(worth, 8),
            np.argsort(process.margin[points], kind="stable"),
            allowed,
            (reward >= -1e-8) | self.by_need,
            process.commitments[points],
            toll * (not self.by_need),
        )
        if not (hall.purse and self.problem.purse):
            return assign(queue, hall, None)
        pace = self.pace(hall.period, hall.purse.money.reshape(-1, len(self.problem.purse.money)))
        return assign(queue, hall, pace._replace(tier3=np.round(pace.tier3)))


def _over_least(worth: Floats, decimals: int) -> Floats:
    """Return each allowed action's worth over the least allowed one's, rounded."""
    allowed = worth > BARRED / 2
    least = worth[np.arange(len(worth)), allowed.argmax(axis=1)]
    return np.where(allowed, np.round(worth - least[:, None], decimals), 0.0)


def _side_by_side(hall: Hall, copies: int) -> Hall:
    """Return the limits of several copies of the district, each with cells of its own."""

    def cells(cell: Ints, count: int) -> Ints:
        return (cell + count * np.arange(copies)[:, None]).ravel()

    caps = tuple(
        cap._replace(cell=cells(cap.cell, len(cap.seats)), seats=np.tile(cap.seats, (copies, 1)))
        for cap in hall.caps
    )
    if purse := hall.purse:
        purse = purse._replace(
            cell=cells(purse.cell, len(purse.money)), money=np.tile(purse.money, copies)
        )
    return hall._replace(caps=caps, purse=purse)
