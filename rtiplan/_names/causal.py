HOMES: dict[str, tuple[str, ...]] = {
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
    "rtiplan.auditing": ("Audit", "audit"),
}
