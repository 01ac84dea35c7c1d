"""The smallest group of students that anything meant to be passed on may describe."""

SMALLEST_CELL = 10


def few(count: float) -> str:
    """Write a count of students, without giving away a small one."""
    return f"fewer than {SMALLEST_CELL}" if 0 < round(count) < SMALLEST_CELL else f"{count:,.0f}"
