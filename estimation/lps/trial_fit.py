"""What the fits of every model have in common."""

from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rtiplan.checks import Check
from rtiplan.estimation.arrays import Floats, evenly_spaced
from rtiplan.estimation.convergence import Diagnosis
from rtiplan.estimation.errors import RtiplanError
from rtiplan.estimation.lps import moderation
from rtiplan.estimation.lps.attrition import effect_bounds
from rtiplan.estimation.lps.balance import balance_p_value, balance_table
from rtiplan.estimation.lps.design import TrialArrays
from rtiplan.estimation.lps.draws import LatentDraws
from rtiplan.estimation.lps.study import LpsStudy
from rtiplan.estimation.lps.tables import named
from rtiplan.estimation.lps.trial import prepare
from rtiplan.estimation.posterior import Posterior, summarise

if TYPE_CHECKING:
    import xarray as xr

_DRAWS_FOR_MEANS = 60
_WORTH_NAMING = 0.25  # a moderator's probability


def in_words(row: pd.Series) -> str:
    return f"{row['mean']:.3g} (95% interval {row.lower:.3g} to {row.upper:.3g})"


@dataclass(frozen=True, eq=False, repr=False)
class TrialFit(Posterior):
    """Draws, and the study that they came from."""

    study: LpsStudy
    latents: LatentDraws
    diagnosis: Diagnosis
    _unlisted = ("item",)

    @cached_property
    def trial(self) -> TrialArrays:
        # Before version 3 of the saved format, only the draws' labels recorded the nesting.
        settings = replace(self.study.settings, groups=tuple(self.coords.get("group", ())))
        return prepare(replace(self.study, settings=settings))

    @property
    def set_aside(self) -> pd.DataFrame:
        """The students, items and responses that were left out, by reason."""
        return self.trial.set_aside.copy()

    @property
    def notes(self) -> tuple[str, ...]:
        """What to know before trusting the fit."""
        return self.trial.notes

    @property
    def counts(self) -> dict[str, int]:
        """The size of what was analysed, and the number of values imputed."""
        trial = self.trial
        counts = {"students": trial.size, "treated": trial.treated}
        counts["control"] = trial.size - trial.treated
        if trial.responses:
            counts["treated_with_log"] = trial.logged
            counts["treated_without_log"] = trial.treated - trial.logged
            counts |= {"items": len(trial.log.labels), "responses": len(trial.log.y)}
        if trial.has_outcome:
            counts["without_outcome"] = int(np.isnan(trial.outcome.recorded).sum())
        return counts | {"imputed_values": int(self.study.imputed.loc[trial.ids].to_numpy().sum())}

    def at_snapshots(self, name: str) -> Floats:
        """Return the draws of a variable that go with those in `latents`."""
        return self.draws[name][tuple(self.latents.position.T)]

    def estimate(self, name: str, level: float = 0.95) -> Any:
        """Return a variable's mean, std, lower and upper: a row for each label, if it has any."""
        draws, dims = self.flat(name), self.dims.get(name, ())
        if not dims:
            return pd.Series(summarise(draws, level))
        index = pd.MultiIndex.from_product([self.coords[each] for each in dims], names=dims)
        table = summarise(draws.reshape(len(draws), -1), level)
        return pd.DataFrame(table, index if len(dims) > 1 else index.get_level_values(0))

    def select(self, name: str, **labels: str | None) -> Floats:
        """Return a variable's flat draws for one arm or trait, which is due among several."""
        index: list[slice | int] = [slice(None)]
        for dimension in self.dims.get(name, ()):
            if dimension not in labels:
                index.append(slice(None))
            elif str(labels[dimension]) in self.coords[dimension]:
                index.append(list(self.coords[dimension]).index(str(labels[dimension])))
            else:
                word = dimension.removeprefix("treated_")
                raise RtiplanError(f"Pass {word}= as one of {named(self.coords[dimension])}.")
        return self.flat(name)[tuple(index)]

    @cached_property
    def _groups(self) -> "dict[str, xr.Dataset]":
        from rtiplan.estimation.lps.workflow import arviz_groups  # xarray is slow to load

        return arviz_groups(self.trial, self.latents) if self.latents.states else {}

    @property
    def tree(self) -> "xr.DataTree":
        """Every draw of the posterior, and the other groups of `to_arviz`, as a data tree."""
        import xarray as xr

        return xr.DataTree.from_dict({"posterior": self.posterior, **self._groups})

    def to_arviz(self) -> Any:
        """Return the fit as the installed ArviZ takes it, for `loo`, `compare` and its plots.

        It holds the prior, the predictive draws and each student's log-likelihood, with eta or the
        class integrated out. The posterior is thinned to the few hundred draws that those are at.
        """
        import xarray as xr

        if not self._groups:
            raise RtiplanError("This fit was saved without what that takes. Fit it again.")
        groups = {"posterior": self.posterior.sel(draw=self._groups["log_likelihood"].draw)}
        if version("arviz").startswith("0."):  # the last that Python 3.11 can install
            return __import__("arviz").InferenceData(**groups, **self._groups)
        return xr.DataTree.from_dict(groups | self._groups)


@dataclass(frozen=True, eq=False, repr=False)
class OutcomeFit(TrialFit):
    """A fit with arms and an outcome."""

    @property
    def family(self) -> str:
        return self.trial.outcome.family.name

    @property
    def average_effect(self) -> Any:
        """The mean, std, lower and upper of `b0`, with a row for each arm if there are several."""
        return self.estimate("b0")

    @property
    def balance(self) -> pd.DataFrame:
        """The paper's table 1: missingness, and each covariate's balance between the arms."""
        return balance_table(self.study, self.trial)

    @property
    def balance_p_value(self) -> float:
        """The overall test of balance."""
        return balance_p_value(self.study, self.trial)

    @property
    def identification(self) -> Check:
        raise NotImplementedError

    @property
    def moderators(self) -> pd.DataFrame:
        """Each freed term's direct change in the effect for one SD, and its chance of any."""
        if "gamma" not in self.draws:
            return pd.DataFrame(columns=["mean", "std", "lower", "upper", "probability"])
        return self.estimate("gamma").assign(probability=(self.flat("gamma") != 0).mean(0).ravel())

    @cached_property
    def moderation(self) -> Check:
        """The test that covariates change the effect only through eta, and what was done."""
        test, averaged = self.trial.moderators.test, self.trial.moderators.averaged
        if test is None:
            return Check.skipped(moderation.NAME, "The exclusion restriction takes its place.")
        chances = self.moderators["probability"]
        labels = [
            each if isinstance(each, str) else " in arm ".join(each[::-1]) for each in chances.index
        ]
        if averaged:
            likely = [
                f"{x} ({p:.0%})" for x, p in zip(labels, chances, strict=True) if p > _WORTH_NAMING
            ]
            action = (
                f"The fit averages over which do. The likeliest: {', '.join(likely) or 'none'}."
            )
        elif labels:
            action = f"As asked, these are fitted as moderators: {', '.join(labels)}."
        elif test.status == "warn":
            action = "As asked, none is fitted as a moderator, so the fit may mislead."
        else:
            return test
        sentences = (action, test.summary) if labels and not averaged else (test.summary, action)
        status = "pass" if averaged else test.status
        return replace(test, status=status, summary=" ".join(sentences))  # type: ignore[arg-type]

    def outcome_spread(self, draw: int) -> tuple[Floats, Floats]:
        """Return each student's residual SD, and the family's edges, at a draw of `latents`."""
        trial, family = self.trial, self.trial.outcome.family
        stds, edges = np.ones(trial.size), family.edges.copy()
        if family.free_scale:
            cell = trial.arm if trial.traits else trial.class_model.cell
            stds = self.at_snapshots("sigma_y")[draw][cell] / family.unit
        if "cutpoints" in self.draws:
            edges[family.free_edges] = self.at_snapshots("cutpoints")[draw]
        return stds, edges

    def latent_outcomes(self, draw: int, rng: np.random.Generator) -> Floats:
        """Return the standardised latent outcomes, drawing any that were not recorded exactly."""
        mean = self.latents.fitted[draw].astype(float)
        return self.trial.outcome.draw_latent(mean, *self.outcome_spread(draw), rng)

    @cached_property
    def attrition_bounds(self) -> pd.DataFrame:
        """The least and the most average effect, on the recorded scale, as the leavers may be.

        `lower` and `upper` add the 95% interval.
        """
        trial, outcome, fitted = self.trial, self.trial.outcome, self.latents.fitted
        if self.trial.set_aside["students"]["students with no outcome"]:
            raise RtiplanError("Bounds need the leavers in the fit: use missing_outcomes='model'.")
        expected = [
            outcome.family.expected(fitted[draw].astype(float), *self.outcome_spread(draw))
            for draw in evenly_spaced(len(fitted), _DRAWS_FOR_MEANS)
        ]
        predicted, tables = np.mean(expected, axis=0), {}
        for arm, label in enumerate(trial.settings.arms[1:], start=1):
            rows = np.isin(trial.arm, (0, arm))
            effect = self.select(
                "b0" if self.family == "normal" else "b0_observed", treated_arm=label
            )
            known = outcome.recorded[rows], predicted[rows], trial.arm[rows] > 0
            tables[label] = effect_bounds(*known, effect, outcome.pooled_std)
        return pd.concat(tables, names=["treated_arm"]) if trial.arms > 1 else tables[label]

    @property
    def notes(self) -> tuple[str, ...]:
        doubts = [] if self.identification.passed else [self.identification.summary]
        test, family = self.trial.moderators.test, self.trial.outcome.family
        if test and (not test.passed or "gamma" in self.draws):
            doubts.append(self.moderation.summary)
        if self.family != "normal":
            unit = "" if family.free_scale else ", whose residual SD is 1"
            doubts.append(
                f"The outcome is fitted as {family.describe()}. Effects are on its latent scale"
                f"{unit}, unless they are said to be as recorded."
            )
        return (*doubts, *super().notes)

    def _averages_in_words(self) -> list[str]:
        lines, name = [], self.study.settings.outcome
        for arm in self.trial.settings.arms[1:]:
            subject = "Average effect" + f" of arm {arm}" * (self.trial.arms > 1)
            scales = {"b0": f"in units of {name}"}
            if self.family != "normal":
                scales = {"b0": "on the latent scale", "b0_observed": f"on {name} as recorded"}
            for variable, scale in scales.items():
                row = pd.Series(summarise(self.select(variable, treated_arm=arm)))
                lines.append(f"{subject}: {in_words(row)}, {scale}.")
            if self.counts["without_outcome"]:
                table = self.attrition_bounds
                _, near, worst = (table.loc[arm] if self.trial.arms > 1 else table).itertuples()
                lines.append(
                    f"Bounds for the missing outcomes: {near.least:.3g} to {near.most:.3g} if "
                    f"{near.Index}, and {worst.least:.3g} to {worst.most:.3g} at worst."
                )
        return lines
