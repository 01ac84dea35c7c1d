HOMES: dict[str, tuple[str, ...]] = {
    "estimation.backtest": ("Backtest", "backtest"),
    "estimation.comparison": ("Comparison", "compare_estimates"),
    "rtiplan.districts": ("analyze_districts",),
    "rtiplan.study": ("Study", "plan_study"),
    "estimation.effect": ("Effect", "estimate_effect"),
    "estimation.errors": ("ConvergenceError", "NotEstimableError", "RecordsError", "RtiplanError"),
    "estimation.growth": ("GrowthModel",),
    "estimation.measurement": ("ScoreScale",),
}
