"""A model to forecast with, whether or not the records can show the effect."""

from typing import NamedTuple

from rtiplan.estimation.effect.estimate import estimate_effect
from rtiplan.estimation.effect.result import Effect
from rtiplan.estimation.errors import NotEstimableError
from rtiplan.estimation.growth.calibration import calibrate
from rtiplan.estimation.growth.model import GrowthModel
from rtiplan.estimation.growth.treatment import TreatmentEffect
from rtiplan.estimation.records import Records
from rtiplan.estimation.threads import one_blas_thread


class Fitted(NamedTuple):
    """A model to forecast with, and the effect or the reason that there is none."""

    model: GrowthModel
    effect: Effect | None
    reason: str | None


@one_blas_thread
def fit_records(records: Records, seed: int = 0) -> Fitted:
    """Estimate the effect or, failing that, fit growth alone."""
    try:
        effect = estimate_effect(records, seed)
    except NotEstimableError as error:
        model = calibrate(records, TreatmentEffect.none())
        return Fitted(model.with_other_measures(records), None, str(error))
    return Fitted(effect.model, effect, None)
