"""Almond's model as he states it, with his override policy and his open problems."""

from estimation.almond.fit import fit_growth, growth_mle, quick_effect
from estimation.almond.result import GrowthFit

__all__ = ["GrowthFit", "fit_growth", "growth_mle", "quick_effect"]
