HOMES: dict[str, tuple[str, ...]] = {
    "rtiplan.limits": ("Limit",),
    "rtiplan.planner": ("plan",),
    "rtiplan.planner_policy": ("OneStepPolicy", "PlannerPolicy"),
    "rtiplan.plans": ("Plan",),
    "rtiplan.trial": ("TrialEffect",),
}
