HOMES: dict[str, tuple[str, ...]] = {
    "rtiplan.analysis": ("Analysis", "analyze"),
    "rtiplan.outputs": ("write_outputs",),
    "rtiplan.saving": ("load", "save"),
}
