HOMES: dict[str, tuple[str, ...]] = {
    "estimation.simulation": ("CutScore",),
    "rtiplan.classroom": ("ClassroomEnv",),
    "rtiplan.policies": ("CutScorePolicy", "NoSupportPolicy", "Policy", "rollout"),
}
