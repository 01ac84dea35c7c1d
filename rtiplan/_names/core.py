HOMES: dict[str, tuple[str, ...]] = {
    "estimation.effect": ("Effect", "estimate_effect"),
    "estimation.errors": ("ConvergenceError", "NotEstimableError", "RecordsError", "RtiplanError"),
    "estimation.growth": ("GrowthModel",),
    "estimation.measurement": ("ScoreScale",),
}
