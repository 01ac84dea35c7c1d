HOMES: dict[str, tuple[str, ...]] = {
    "estimation.simulation": ("CutScore",),
    "rtiplan.classroom": ("ClassroomEnv", "ClassroomVectorEnv", "Scenario", "make_scenario"),
    "rtiplan.classroom.beliefs": ("BeliefObservation", "VectorBeliefObservation", "beliefs"),
    "rtiplan.classroom.evaluation": ("Evaluation", "Subgroup", "evaluate"),
    "rtiplan.classroom.rollouts": ("Rollout", "rollout"),
    "rtiplan.policies": (
        "CutScorePolicy",
        "FourPointPolicy",
        "LowestFirstPolicy",
        "NoSupportPolicy",
        "OverridePolicy",
        "Policy",
        "RandomPolicy",
        "TrendLinePolicy",
    ),
    "rtiplan.progress_rules": ("GoalLine", "Progress", "four_point_rule", "trend_line_rule"),
}
