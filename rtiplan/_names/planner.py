HOMES: dict[str, tuple[str, ...]] = {
    "rtiplan.planner": ("Plan", "plan"),
    "rtiplan.policies": ("PlannerPolicy",),
}
