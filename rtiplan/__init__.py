"""Response to intervention: identify the effect of Tier 2, estimate it, and plan the seats."""

from importlib import import_module
from typing import Any

import gymnasium

__version__ = "0.3.0"

# Each name is loaded on first use, so that importing the package stays quick.
_HOMES = {
    "causal.adjustment": (
        "adjustment_sets",
        "check_adjustment",
        "find_adjustment",
        "is_adjustment_set",
        "optimal_adjustment",
    ),
    "causal.answers": ("Answer", "Witness"),
    "causal.detours": ("check_instrument", "front_door", "instruments"),
    "causal.graph": ("CausalGraph", "GraphError"),
    "causal.independence": ("check_separation", "implied_independences"),
    "causal.policy": ("Reads", "unroll"),
    "causal.sequential": ("Identification",),
    "causal.verdict": ("Overlap", "Verdict", "assess", "identify"),
    "estimation.almond.fit": ("fit_growth", "growth_mle"),
    "estimation.almond.result": ("GrowthFit",),
    "estimation.backtest": ("Backtest", "backtest"),
    "estimation.cmdstan.toolchain": ("StanError",),
    "estimation.effect.comparison": ("Comparison", "compare_estimates"),
    "estimation.effect.estimate": ("Effect", "estimate_effect"),
    "estimation.errors": ("ConvergenceError", "NotEstimableError", "RecordsError", "RtiplanError"),
    "estimation.lps.checks.alternatives": ("check_alternatives",),
    "estimation.lps.checks.imputation": ("check_imputation",),
    "estimation.lps.checks.order": ("check_order",),
    "estimation.lps.checks.placebos": ("check_placebos",),
    "estimation.lps.checks.predictive": ("check_mastery", "check_outcomes", "check_q3"),
    "estimation.lps.checks.suite": ("check_identification", "check_lps"),
    "estimation.lps.fit": ("fit_lps", "fit_measurement"),
    "estimation.lps.identification": ("LpsCheck",),
    "estimation.lps.predictor": ("EffectPredictor",),
    "estimation.lps.priors": ("LpsPriors",),
    "estimation.lps.results": ("LpsFit", "MeasurementFit"),
    "estimation.lps.simulation": ("simulate_mastery_trial",),
    "estimation.model.growth": ("GrowthModel",),
    "estimation.model.measurement": ("ScoreScale",),
    "estimation.model.simulation": ("CutScore",),
    "estimation.reading.reader": ("read_records",),
    "estimation.records": ("Records",),
    "rtiplan.analysis": ("Analysis", "analyze"),
    "rtiplan.auditing.tables": ("Audit", "audit"),
    "rtiplan.classroom": ("ClassroomEnv", "ClassroomVectorEnv"),
    "rtiplan.classroom.beliefs": ("BeliefObservation", "VectorBeliefObservation", "beliefs"),
    "rtiplan.classroom.catalogue": ("make_scenario",),
    "rtiplan.classroom.evaluation": ("Evaluation", "Subgroup", "evaluate"),
    "rtiplan.classroom.planner_policy": ("OneStepPolicy", "PlannerPolicy"),
    "rtiplan.classroom.policies": (
        "CutScorePolicy",
        "FourPointPolicy",
        "LowestFirstPolicy",
        "NoSupportPolicy",
        "OverridePolicy",
        "Policy",
        "RandomPolicy",
        "TrendLinePolicy",
    ),
    "rtiplan.classroom.rollouts": ("Rollout", "rollout"),
    "rtiplan.classroom.scenario": ("Scenario",),
    "rtiplan.districts": ("analyze_districts",),
    "rtiplan.progress_rules": ("GoalLine", "Progress", "four_point_rule", "trend_line_rule"),
    "rtiplan.reporting.lps_figures": ("lps_figures",),
    "rtiplan.reporting.lps_report": ("lps_report",),
    "rtiplan.reporting.outputs": ("write_outputs",),
    "rtiplan.reporting.student_page": ("write_student_pages",),
    "rtiplan.reporting.students": ("StudentProgress", "student_progress"),
    "rtiplan.rosters.limits": ("Limit",),
    "rtiplan.rosters.planner": ("plan",),
    "rtiplan.rosters.plans": ("Plan",),
    "rtiplan.rosters.trial": ("TrialEffect",),
    "rtiplan.saving": ("load", "save"),
    "rtiplan.study": ("Study", "plan_study"),
    "rtiplan.tipping": ("Sensitivity", "sensitivity"),
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
__all__ = sorted(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'rtiplan' has no attribute {name!r}")
    return getattr(import_module(_HOME_OF[name]), name)


def __dir__() -> list[str]:
    return __all__


gymnasium.register(
    "rtiplan/Classroom-v0",
    entry_point="rtiplan.classroom:ClassroomEnv",
    vector_entry_point="rtiplan.classroom:ClassroomVectorEnv",
)
