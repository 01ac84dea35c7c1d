HOMES: dict[str, tuple[str, ...]] = {
    "estimation.lps.fit": ("fit_lps", "fit_measurement"),
    "estimation.lps.predictor": ("EffectPredictor",),
    "estimation.lps.priors": ("LpsPriors",),
    "estimation.lps.results": ("LpsFit", "MeasurementFit"),
}
