HOMES: dict[str, tuple[str, ...]] = {
    "causal.adjustment": ("adjustment_sets", "is_adjustment_set"),
    "causal.graph": ("CausalGraph",),
    "causal.policy": ("Reads", "unroll"),
    "causal.sequential": ("Identification", "identify"),
    "rtiplan.auditing": ("Audit", "audit"),
}
