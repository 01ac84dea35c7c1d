"""How students' classes are observed: through their responses, or through their take-up."""

from copy import copy

import numpy as np
from numpy.random import Generator
from scipy import sparse
from scipy.special import softmax

from rtiplan.estimation.arrays import Bools, Floats, Ints, centred, group_means
from rtiplan.estimation.errors import NotEstimableError
from rtiplan.estimation.lps.log import ResponseLog
from rtiplan.estimation.lps.priors import LpsPriors

_EM_STARTS, _EM_STEPS = 6, 40
_FEWEST_IN_CELL = 10  # students, for a residual SD of their own


class CategoricalItems:
    """Each class has its own chances of an item's categories, with a flat Dirichlet prior.

    `items` is shaped (class, item, category). `sums` are the classes' totals of the `features`.
    """

    priors: tuple[str, ...] = ()

    def __init__(self, log: ResponseLog, priors: LpsPriors) -> None:
        self.log, self._priors = log, priors
        self.width = max(log.coding.shape[1], 2)

    def features(self) -> Floats:
        """Return each response's sufficient statistics, shaped (response, width)."""
        return np.eye(self.width)[self.log.y.astype(int)]

    def natural(self, items: Floats) -> Floats:
        """Return what each of those adds to the log-likelihood."""
        return np.log(items + 1e-300)

    def estimate(self, sums: Floats) -> Floats:
        return (sums + 1) / (sums + 1).sum(axis=-1, keepdims=True)

    def draw(self, sums: Floats, items: Floats, rng: Generator) -> Floats:
        drawn = rng.standard_gamma(sums + 1)
        return drawn / drawn.sum(axis=-1, keepdims=True)

    def from_prior(self, classes: int, rng: Generator) -> Floats:
        return rng.dirichlet(np.ones(self.width), (classes, len(self.log.labels)))

    def simulate(self, items: Floats, member: Ints, rng: Generator) -> Floats:
        below = items.cumsum(axis=-1)[member, self.log.item, :-1]
        return (rng.random((len(member), 1)) > below).sum(axis=1, dtype=float)

    def means(self, items: Floats) -> Floats:
        """Return each class's mean response to each item, in the responses' own units."""
        values = self.log.coding if self.log.coding.size else np.arange(2)
        return np.nansum(items * values, axis=-1) / (items * np.isfinite(values)).sum(axis=-1)


class NormalItems(CategoricalItems):
    """Each class has its own mean of a standardised item, and they share its noise.

    `items` is shaped (class, item, 2): the mean, and the log of the noise.
    """

    priors = ("intercept", "noise")

    def __init__(self, log: ResponseLog, priors: LpsPriors) -> None:
        self.log, self._priors, self.width = log, priors, 3

    def features(self) -> Floats:
        return self.log.y[:, None] ** np.arange(3)

    def natural(self, items: Floats) -> Floats:
        mean, precision = items[..., 0], np.exp(-2 * items[..., 1])
        constant = -0.5 * (mean**2 * precision + np.log(2 * np.pi)) - items[..., 1]
        return np.stack([constant, mean * precision, -0.5 * precision], axis=-1)

    @staticmethod
    def _squares(sums: Floats, mean: Floats) -> Floats:
        return (sums[..., 2] - 2 * mean * sums[..., 1] + mean**2 * sums[..., 0]).sum(axis=0)

    def estimate(self, sums: Floats) -> Floats:
        mean = sums[..., 1] / (sums[..., 0] + 1)
        variance = (self._squares(sums, mean) + 1) / (sums[..., 0].sum(axis=0) + 1)
        return np.stack(np.broadcast_arrays(mean, 0.5 * np.log(variance)), axis=-1)

    def draw(self, sums: Floats, items: Floats, rng: Generator) -> Floats:
        (centre, sd), old = self._priors.intercept, items[0, :, 1]
        precision = sums[..., 0] * np.exp(-2 * old) + sd**-2
        score = sums[..., 1] * np.exp(-2 * old) + centre / sd**2
        mean = rng.normal(score / precision, precision**-0.5)
        new = 0.5 * np.log(self._squares(sums, mean) / rng.chisquare(sums[..., 0].sum(axis=0)))
        centre, sd = self._priors.noise
        log_ratio = 0.5 * ((old - centre) ** 2 - (new - centre) ** 2) / sd**2
        noise = np.where(log_ratio + rng.standard_exponential(len(old)) > 0, new, old)
        return np.stack(np.broadcast_arrays(mean, noise), axis=-1)

    def from_prior(self, classes: int, rng: Generator) -> Floats:
        mean = rng.normal(*self._priors.intercept, (classes, len(self.log.labels)))
        noise = rng.normal(*self._priors.noise, len(self.log.labels))
        return np.stack(np.broadcast_arrays(mean, noise), axis=-1)

    def simulate(self, items: Floats, member: Ints, rng: Generator) -> Floats:
        mean, noise = items[member, self.log.item].T
        return rng.normal(mean, np.exp(noise))

    def means(self, items: Floats) -> Floats:
        return self.log.coding[:, 0] + self.log.coding[:, 1] * items[..., 0]


class ClassModel:
    """What the samplers need of classes, however observed. As it stands, it has no items."""

    noun: str
    labels: tuple[str, ...]
    affected: Bools
    """For each class, whether assignment can change its outcome."""
    allowed: Bools
    """The classes that each student could be in, shaped (class, student)."""
    informed: Bools
    """Whether anything but the outcome shows the student's class."""
    placed: Bools
    """Whether that is enough for the outcome's regression to take the class itself."""
    cell: Ints
    """The students of a cell share their residual SD."""
    cell_labels: tuple[str, ...]

    def log_likelihood(self, items: Floats) -> Floats:
        """Return that of what was observed of each student, shaped (class, student)."""
        return np.where(self.allowed, 0.0, -np.inf)

    def start_items(self) -> Floats:
        return np.empty(0)

    def draw_items(self, member: Ints, items: Floats, rng: Generator) -> Floats:
        return items

    def items_from_prior(self, rng: Generator) -> Floats:
        return np.empty(0)

    def report(self, items: Floats) -> dict[str, Floats]:
        return {}

    def simulate(self, member: Ints, items: Floats, rng: Generator) -> tuple[Floats, "ClassModel"]:
        """Return new responses or take-up, and the model that the outcome then follows."""
        raise NotImplementedError

    def rough_scores(self, x: Floats) -> Floats:
        """Return stand-ins for being in each class but the first, shaped (class, student)."""
        raise NotImplementedError


def _predicted(x: Floats, rows: Bools, values: Floats) -> Floats:
    """Return `values` in these rows, and in the others their regression on the terms."""
    design = np.vstack([np.ones(x.shape[1]), x])
    slopes = np.linalg.lstsq(design[:, rows].T, values[..., rows].T)[0]
    return np.where(rows, values, slopes.T @ design)


class LatentClasses(ClassModel):
    """Classes that the logs measure, numbered from the lowest mean response."""

    noun = "classes"

    def __init__(
        self, log: ResponseLog, count: int, arm: Ints, arms: tuple[str, ...], priors: LpsPriors
    ) -> None:
        size, kind = len(arm), NormalItems if log.model.name == "continuous" else CategoricalItems
        self.log, self.items = log, kind(log, priors)
        self.labels = tuple(f"class {number}" for number in range(1, count + 1))
        self.affected, self.allowed = np.ones(count, bool), np.ones((count, size), bool)
        self.informed = self.placed = np.arange(size) < len(log.worked)
        own_cell = np.bincount(arm[~self.placed], minlength=len(arms)) >= _FEWEST_IN_CELL
        own_cell &= np.bincount(arm[self.placed], minlength=len(arms)) >= _FEWEST_IN_CELL
        cells, self.cell = np.unique(2 * arm + (own_cell[arm] & ~self.placed), return_inverse=True)
        self.cell_labels = tuple(arms[cell // 2] + ", no log" * (cell % 2) for cell in cells)
        width = self.items.width
        places = (
            np.repeat(log.student, width),
            (log.item[:, None] * width + np.arange(width)).ravel(),
        )
        shape = size, len(log.labels) * width
        self.features = sparse.csr_array((self.items.features().ravel(), places), shape)
        self.features.eliminate_zeros()
        self._start = self._find_mode()

    def _sums(self, weights: Floats) -> Floats:
        return (weights @ self.features).reshape(len(weights), -1, self.items.width)

    def log_likelihood(self, items: Floats) -> Floats:
        return (self.features @ self.items.natural(items).reshape(len(items), -1).T).T

    def _find_mode(self) -> Floats:
        """Return each student's chances by EM. All chains start there, and so share its labels."""
        count, log, rng = len(self.labels), self.log, np.random.default_rng(0)
        level = np.bincount(log.student, centred(log.y, log.item), len(self.placed)).astype(float)
        level[self.placed] /= log.worked
        edges = np.quantile(level[self.placed], np.arange(1, count) / count)
        starts = [np.eye(count)[np.searchsorted(edges, level)].T]
        starts += [rng.dirichlet(np.ones(count), len(level)).T for _ in range(_EM_STARTS - 1)]
        best, most = starts[0], -np.inf
        for weights in starts:
            for _ in range(_EM_STEPS):
                shares = weights[:, self.placed].mean(axis=1, keepdims=True) + 1e-9
                joint = self.log_likelihood(self.items.estimate(self._sums(weights))) + np.log(
                    shares
                )
                weights = softmax(joint, axis=0)
            if (fit := np.sum(joint.max(axis=0) - np.log(weights.max(axis=0)))) > most:
                best, most = weights, fit
        known = best[:, self.placed]
        return best[np.argsort(known @ level[self.placed] / (known.sum(axis=1) + 1e-9))]

    def start_items(self) -> Floats:
        return self.items.estimate(self._sums(self._start))

    def draw_items(self, member: Ints, items: Floats, rng: Generator) -> Floats:
        return self.items.draw(self._sums(np.eye(len(self.labels))[:, member]), items, rng)

    def items_from_prior(self, rng: Generator) -> Floats:
        return self.items.from_prior(len(self.labels), rng)

    def report(self, items: Floats) -> dict[str, Floats]:
        return {"mean_response": self.items.means(items).T}

    def simulate(self, member: Ints, items: Floats, rng: Generator) -> tuple[Floats, ClassModel]:
        return self.items.simulate(items, member[self.log.student], rng), self

    def rough_scores(self, x: Floats) -> Floats:
        return _predicted(x, self.placed, self._start[1:])


class Strata(ClassModel):
    """The principal strata of take-up, with nobody who does the opposite of their assignment."""

    noun = "strata"
    _TAKES = {"never-takers": (0, 0), "compliers": (0, 1), "always-takers": (1, 1)}  # noqa: RUF012

    def __init__(self, take_up: Bools, arm: Ints, exclusion: bool) -> None:
        control, treated = group_means(take_up, arm)
        if arm.max() > 1 or treated <= control or (control, treated) == (0, 1):
            raise NotEstimableError(
                "Strata take one treated arm, with more take-up than the controls have, "
                f"and some who did not comply. Take-up is {treated:.0%} against {control:.0%}."
            )
        present = [treated < 1, True, control > 0]
        self.labels = tuple(name for name, seen in zip(self._TAKES, present, strict=True) if seen)
        self.affected = np.array([name == "compliers" or not exclusion for name in self.labels])
        self.arm, self._takes = arm, np.array([self._TAKES[name] for name in self.labels], bool)
        split = np.bincount(2 * arm + take_up, minlength=4).reshape(2, 2).min(1) >= _FEWEST_IN_CELL
        names = [
            name + [", no take-up", ", take-up"][took] * bool(split[index])
            for index, name in enumerate(("control", "treated"))
            for took in (0, 1)
        ]
        self.cell_labels = tuple(dict.fromkeys(names))
        self._cells = np.array([self.cell_labels.index(name) for name in names])
        self._observe(take_up)

    def _observe(self, take_up: Bools) -> None:
        self.take_up, self.allowed = take_up, self._takes[:, self.arm] == take_up
        self.informed, self.placed = ~self.allowed.all(axis=0), self.allowed.sum(axis=0) == 1
        self.cell = self._cells[2 * self.arm + take_up]

    def simulate(self, member: Ints, items: Floats, rng: Generator) -> tuple[Floats, ClassModel]:
        (other := copy(self))._observe(self._takes[member, self.arm])
        return other.take_up.astype(float), other

    def rough_scores(self, x: Floats) -> Floats:
        arms = [1] * ("never-takers" in self.labels) + [0] * ("always-takers" in self.labels)
        return np.array(
            [_predicted(x, self.arm == arm, self.take_up.astype(float)) for arm in arms]
        )
