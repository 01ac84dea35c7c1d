HOMES: dict[str, tuple[str, ...]] = {
    "estimation.almond": ("GrowthFit", "fit_growth"),
    "estimation.cmdstan.toolchain": ("StanError",),
}
