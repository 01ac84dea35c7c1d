"""What `fit_measurement` and `fit_lps` return."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.spatial.distance import squareform

from rtiplan.checks import Check
from rtiplan.estimation.arrays import Floats
from rtiplan.estimation.errors import RtiplanError, WrongTypeError
from rtiplan.estimation.lps.identification import judge_identification
from rtiplan.estimation.lps.items import Graded
from rtiplan.estimation.lps.predictor import CovariateModel, EffectPredictor
from rtiplan.estimation.lps.tables import named
from rtiplan.estimation.lps.trial_fit import OutcomeFit, TrialFit, in_words
from rtiplan.estimation.posterior import summarise
from rtiplan.estimation.reading.files import Source

_STRAIGHT_CONTROLS = (
    "The controls' outcome is taken as straight in eta, so a bend that both arms share, as from a "
    "floor or a ceiling, goes into b2. `check_outcomes` tests the controls for one."
)


def check_outcome_fit(fit: object) -> None:
    if not isinstance(fit, OutcomeFit):
        raise WrongTypeError.of(fit, "the result of fit_lps or fit_strata")


def has_one_curve(fit: object) -> bool:
    """Whether the result of `fit_lps` or `fit_strata` has one trait and one treated arm."""
    check_outcome_fit(fit)
    return isinstance(fit, LpsFit) and fit.curves == [{}]


def check_measurement_fit(fit: object) -> None:
    if not isinstance(fit, MeasurementFit):
        raise WrongTypeError.of(fit, "a fit of a trait, from fit_lps or fit_measurement")


@dataclass(frozen=True, eq=False, repr=False)
class MeasurementFit(TrialFit):
    """The measurement model with eta's regression: equations 4.1 and 6.1.

    Eta is centred on the sample, in logits of an item of average slope.
    """

    @property
    def measurement(self) -> str:
        return self.trial.model.name

    @property
    def traits(self) -> tuple[str, ...]:
        return tuple(trait.name for trait in self.trial.traits)

    @property
    def notes(self) -> tuple[str, ...]:
        """What to know before trusting the fit."""
        slope = self.flat("slope") if "slope" in self.draws else np.ones((1, 1))
        negative = np.flatnonzero(np.mean(slope < 0, axis=0) > 0.975)
        if against := [self.trial.log.labels[item] for item in negative]:
            note = f"On {named(against)} a higher response goes with a lower eta. See `items`."
            return (*self.trial.notes, note)
        return self.trial.notes

    @property
    def eta(self) -> pd.DataFrame:
        """Each student's eta, with its SD. Each of several traits has columns of its own."""
        trial = self.trial
        responses = np.pad(trial.log.worked, (0, trial.size - trial.logged))
        table = pd.DataFrame({"student": trial.ids, "treated": trial.z.astype(int)})
        if trial.arms > 1:
            table["arm"] = np.array(trial.settings.arms)[trial.arm]
        table["responses"] = responses
        means, stds = np.atleast_2d(self.latents.mean, self.latents.std)
        for name, mean, std in zip(self.traits, means, stds, strict=True):
            title = f"eta_{name}" if len(means) > 1 else "eta"
            table[title], table[f"{title}_std"] = mean, std
        return table.sort_values("student", ignore_index=True)

    @property
    def items(self) -> pd.DataFrame:
        """Each item's calibration: the posterior mean and SD of each of its parameters."""
        log = self.trial.log
        table = pd.DataFrame(
            {"responses": np.bincount(log.item)}, pd.Index(log.labels, name="item")
        )
        traits = self.trial.traits
        if len(traits) > 1:
            table["trait"] = np.repeat(self.traits, [len(trait.item_set) for trait in traits])
        if any(trait.item_set.any() for trait in traits):
            table["set"] = np.concatenate([trait.item_set for trait in traits]) + 1
        for name in (name for name in self.draws if "item" in self.dims.get(name, ())):
            values = self.flat(name).reshape(-1, len(table), *self.draws[name].shape[3:] or [1])
            for index, column in enumerate(np.moveaxis(values, -1, 0), start=1):
                title = f"threshold_{index}" if name == "thresholds" else name
                table[title], table[f"{title}_std"] = column.mean(axis=0), column.std(axis=0)
        if log.model.binary and "slope" in table:
            table["difficulty"] = -table["intercept"] / table["slope"]
        if self.trial.reversed_items and not log.model.takes_reversed:
            table["reversed"] = table.index.isin(self.trial.reversed_items)
        return table

    @property
    def categories(self) -> tuple[float, ...]:
        """The scale that graded items share. `threshold_k` is for passing the kth of these."""
        log = self.trial.log
        return tuple(log.model.scale(log.coding).tolist()) if isinstance(log.model, Graded) else ()

    @property
    def variance_explained(self) -> Any:
        """The share of eta's variance that the covariates explain, or of each trait's."""
        share = self.estimate("variance_explained")["mean"]
        return share if len(self.traits) > 1 else float(share)

    def predictors(self, level: float = 0.95) -> pd.DataFrame:
        """Return the change in eta, in its SDs, from being in a category or one SD higher."""
        x, tables = self.trial.raw_x, {}
        two_valued = (x.nunique() == 2).to_numpy()
        step = np.where(two_valued, (x.max() - x.min()) / x.std(ddof=0), 1).astype(float)
        per, index = np.where(two_valued, "category", "SD"), pd.Index(x.columns, name="term")
        for trait in self.traits:
            std = self.select("eta_std", trait=trait)[:, None]
            beta = self.select("beta_m", trait=trait) if x.shape[1] else std[:, :0]
            tables[trait] = pd.DataFrame({"per": per, **summarise(beta * step / std, level)}, index)
        return pd.concat(tables, names=["trait"]) if len(tables) > 1 else tables[trait]

    def abilities(self, draw: int) -> Floats:
        """Return the eta behind each response at a draw of `latents`, with its arm's shift."""
        parts, eta = [], np.atleast_2d(self.latents.eta[draw]).astype(float)
        shifts = iter(self.at_snapshots("arm_shift")[draw] if "arm_shift" in self.draws else ())
        for own, trait in zip(eta, self.trial.traits, strict=True):
            shift = np.zeros(len(trait.location_set))
            shift[trait.later_locations] = [next(shifts) for _ in trait.later_locations]
            parts.append((own + shift[trait.location])[trait.log.student])
        return np.concatenate(parts)

    def __repr__(self) -> str:
        counts = self.counts
        return (
            f"{type(self).__name__}({self.trial.model.title}, {counts['students']:,} students, "
            f"{counts['items']:,} items, {counts['responses']:,} responses)"
        )


@dataclass(frozen=True, eq=False, repr=False)
class LpsFit(OutcomeFit, MeasurementFit):
    """Sales and Pane's model. `a`, `b0`, `b1` and `b2` are in the latent outcome's units.

    Those are the outcome's own, unless it is binary or ordinal. With several arms or traits, the
    summaries have a row for each, and `arm` and `trait` choose among them.
    """

    @property
    def outcome_std(self) -> float:
        """The latent outcome's SD, pooled over the arms."""
        return (
            self.trial.y_std if self.family == "normal" else self.flat("latent_std").mean().item()
        )

    @property
    def slope_per_iqr(self) -> Any:
        """The change in the effect, in pooled SDs, over one IQR of eta; and `p_negative`."""
        table, negative = self.estimate("slope_per_iqr"), np.mean(self.flat("slope_per_iqr") < 0, 0)
        table["p_negative"] = negative.ravel() if negative.ndim else negative
        return table

    @cached_property
    def identification(self) -> Check:
        return judge_identification(self.trial, self.draws)

    @property
    def notes(self) -> tuple[str, ...]:
        return (*super().notes, *[_STRAIGHT_CONTROLS] * self.trial.quadratic)

    @property
    def curves(self) -> list[dict[str, str]]:
        """Each `arm` and `trait` that has a curve of its own. The paper's model has `[{}]`."""
        several = {"arm": self.coords.get("treated_arm"), "trait": self.coords.get("trait")}
        labels = {name: values for name, values in several.items() if values}
        return [dict(zip(labels, each, strict=True)) for each in product(*labels.values())]

    def _for_curves(self, tabulate: Any, **chosen: str | None) -> pd.DataFrame:
        """Stack a table for each curve that goes with the chosen labels."""
        given = {name: str(label) for name, label in chosen.items() if label is not None}
        curves = {tuple((each | given).items()): each | given for each in self.curves}.values()
        return pd.concat([tabulate(**each).assign(**each) for each in curves], ignore_index=True)

    def effect_draws(
        self, eta: ArrayLike, arm: str | None = None, trait: str | None = None
    ) -> Floats:
        """Return draws of the effect, shaped (draw, value). Other traits are at their means."""
        at = np.atleast_1d(np.asarray(eta, dtype=float))
        b0, b1 = (self.select(name, treated_arm=arm, trait=trait) for name in ("b0", "b1"))
        effect = b0[:, None] + b1[:, None] * at
        if "b2" in self.draws:
            effect += self.flat("b2")[:, None] * (at**2 - self.flat("eta_std")[:, None] ** 2)
        return effect

    def effect_curve(
        self,
        eta: ArrayLike | None = None,
        level: float = 0.95,
        arm: str | None = None,
        trait: str | None = None,
    ) -> pd.DataFrame:
        """Return the effect with its band, by default across the middle 99% of students."""

        def curve(arm: str | None = None, trait: str | None = None) -> pd.DataFrame:
            at, drawn = eta, self.latents.eta[::20]
            self.select("b1", treated_arm=arm, trait=trait)  # for its refusal of a wrong label
            if at is None:
                own = drawn[:, np.array(self.traits) == trait] if drawn.ndim > 2 else drawn
                at = np.linspace(*map(float, np.quantile(own, [0.005, 0.995])), 41)  # type: ignore[call-overload]
            band = summarise(self.effect_draws(at, arm, trait), level)
            return pd.DataFrame({"eta": np.atleast_1d(at), **band})

        return self._for_curves(curve, arm=arm, trait=trait)

    def _slope_per_moderation(self, trait: str | None) -> float:
        """Return the fall in `b1` from one pooled SD of direct moderation along predicted eta.

        The arms' interactions with the covariates stay as the data have them, so the slope on eta
        itself falls by as much. The moderation's own slope along eta gives some of that back.
        """
        if "beta_m" not in self.draws:
            raise RtiplanError("With no covariates, there is no moderation to allow for.")
        x, index = self.trial.x, self.traits.index(trait) if len(self.traits) > 1 else 0
        predicted = np.atleast_2d(self.flat("beta_m").mean(axis=0)) @ x
        explained, std = (
            predicted @ predicted.T / self.trial.size,
            self.flat("eta_std").mean(axis=0),
        )
        pairs = self.flat("correlation").mean(axis=0) if "correlation" in self.draws else []
        covariance = (squareform(pairs) + np.eye(len(explained))) * np.outer(std, std)
        returned = np.linalg.solve(covariance, explained)[index, index]
        return self.outcome_std * (1 - returned) / np.sqrt(explained[index, index])

    def moderation_curve(
        self, moderation: ArrayLike | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Return `b1` under direct moderation of the one kind that no test can find.

        That kind is in proportion to the covariates' slopes on eta. `moderation` is its change in
        the effect, in pooled SDs, over one SD of predicted eta, beyond any that the fit allows.
        """

        def curve(arm: str | None = None, trait: str | None = None) -> pd.DataFrame:
            b1, rate = (
                self.select("b1", treated_arm=arm, trait=trait),
                self._slope_per_moderation(trait),
            )
            reach = (abs(b1.mean()) + 3 * b1.std()) / rate
            at = np.linspace(-reach, reach, 41) if moderation is None else np.atleast_1d(moderation)
            return pd.DataFrame({"moderation": at, **summarise(b1[:, None] - rate * at, level)})

        return self._for_curves(curve)

    def moderation_to_erase(self, arm: str | None = None, trait: str | None = None) -> pd.Series:
        """Return the moderation at which zero is `b1`'s `mean`, or enters its 95% `interval`."""
        b1 = summarise(self.select("b1", treated_arm=arm, trait=trait))
        nearest = np.clip(0, b1["lower"], b1["upper"])
        return pd.Series({"mean": b1["mean"], "interval": nearest}) / self._slope_per_moderation(
            trait
        )

    @cached_property
    def predictor(self) -> EffectPredictor:
        """What predictions and plans need from this fit."""
        return self.predictor_for(None)

    def predictor_for(self, arm: str | None) -> EffectPredictor:
        """Return the `predictor` of one of several arms."""
        if len(self.traits) > 1:
            raise RtiplanError("A prediction for new students takes a fit with one trait.")
        if self.trial.arms > 1 and arm is None:
            raise RtiplanError(
                f"The trial has the arms {named(self.coords['treated_arm'])}. Pass one as arm=, or "
                "use fit.predictor_for(arm)."
            )
        trial, terms = self.trial, self.trial.terms
        typed = terms.typed(self.study.students.loc[trial.ids])
        x = (trial.raw_x - trial.raw_x.mean()).to_numpy(float)
        covariate_model = CovariateModel(
            terms,
            {name: column.sort_values().iloc[len(column) // 2] for name, column in typed.items()},
            trial.raw_x.mean().to_numpy(float),
            x.T @ x / trial.size,
            self.latents.mean @ x / trial.size,
            {name: (v.min(), v.max()) for name, v in typed.select_dtypes("number").items()},
        )
        b0, b1 = (self.select(name, treated_arm=arm) for name in ("b0", "b1"))
        b2 = self.flat("b2") if trial.quadratic else np.zeros_like(b0)
        gamma, free = None, trial.moderators.terms
        if len(free):
            gamma = np.zeros((len(b0), x.shape[1]))
            gamma[:, free] = self.select("gamma", treated_arm=arm) / x.std(axis=0)[free]
        eta_std = float(np.sqrt(np.mean(self.flat("eta_std") ** 2)))
        return EffectPredictor(
            *(b0, b1, b2, self.outcome_std, eta_std, self.measurement, *self._calibration(arm)),
            *(trial.log.coding, covariate_model, gamma, self.family),
        )

    def _calibration(self, arm: str | None) -> tuple[pd.DataFrame, Floats]:
        """Return the items as one arm's students meet them: their table, and their parameters."""
        trial, (trait,), table = self.trial, self.trial.traits, self.items
        parameters, shift = self.latents.items.mean(axis=0), np.zeros(len(table))
        if "difficulty" in self.draws:
            parameters = -self.flat("difficulty").mean(axis=0)[:, None]
        for index, location in enumerate(trait.later_locations):
            if trial.settings.arms[trait.location_arm[location]] == str(arm):
                in_set = trait.item_set == trait.location_set[location]
                shift[in_set] = self.flat("arm_shift")[:, index].mean()
        if trial.model.parameters:
            intercepts = trial.model.has("intercept", trial.log.coding)
            parameters = parameters + trial.model.slopes(parameters) * shift[:, None] * intercepts
        if "difficulty" in table:
            table["difficulty"] -= shift
        return table, parameters

    def predict(
        self,
        responses: Source | None = None,
        students: Source | None = None,
        covariates: Collection[str] | None = None,
        student: str = "student",
        arm: str | None = None,
    ) -> pd.DataFrame:
        """Predict eta and the effect for new students. See `EffectPredictor.predict`."""
        predictor = self.predictor if arm is None else self.predictor_for(arm)
        return predictor.predict(responses, students, covariates, student)

    def __str__(self) -> str:
        lines = self._averages_in_words()
        eta = "share mastered" if self.measurement == "share" else "eta"
        for curve in self.curves:
            arm, trait = curve.get("arm"), curve.get("trait")
            effect, measure = "the effect" + f" of arm {arm}" * bool(arm), trait or eta
            draws = self.select("slope_per_iqr", treated_arm=arm, trait=trait)
            slope, negative = summarise(draws), np.clip(np.mean(draws < 0), 0.001, 0.999)
            lines.append(
                f"Change in {effect} over one IQR of {measure}: {slope['mean']:.3f} pooled SDs "
                f"({slope['lower']:.3f} to {slope['upper']:.3f}); negative with probability "
                f"{negative:.3f}."
            )
            if self.family != "normal":
                recorded = summarise(self.select("b1_observed", treated_arm=arm, trait=trait))
                lines.append(
                    f"As recorded, the change for one unit of {measure} is "
                    f"{in_words(pd.Series(recorded))}. A limit or a cut alone can cause it."
                )
            if len(self.trial.x) and (erasing := self.moderation_to_erase(arm, trait))["interval"]:
                lines.append(
                    f"Direct moderation of {erasing['mean']:.2g} pooled SDs for one SD of "
                    f"predicted {measure} would erase that slope, and {erasing['interval']:.2g} "
                    "would put zero in its interval."
                )
        for trait in self.traits:
            share = self.select("variance_explained", trait=trait).mean()
            measure = trait if len(self.traits) > 1 else eta
            lines.append(f"The covariates explain {share:.0%} of the variance of {measure}.")
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])
