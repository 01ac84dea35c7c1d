"""The test of the evidence that decides how seats are ranked."""

from estimation.model.growth import CHANCE, GrowthModel


def effect_is_shown(model: GrowthModel) -> bool:
    """Say whether the model is sure enough that Tier 2 helps to rank students by their gain."""
    return model.treat_eff > CHANCE * model.treat_std


def effect_is_known(model: GrowthModel) -> bool:
    """Say whether the effect's 95% interval lies on one side of zero."""
    return abs(model.treat_eff) > CHANCE * model.treat_std


def goes_by_need(model: GrowthModel, actions: int) -> bool:
    """Say whether any tier on offer lacks the evidence to rank students by their gain."""
    tier3 = model.tier3_eff if actions > 2 else None
    return not effect_is_shown(model) or (tier3 is not None and tier3 <= CHANCE * model.treat_std)
