HOMES: dict[str, tuple[str, ...]] = {
    "estimation.almond": ("GrowthFit", "fit_growth", "growth_mle"),
    "estimation.cmdstan.toolchain": ("StanError",),
    "rtiplan.tipping": ("Sensitivity", "sensitivity"),
}
