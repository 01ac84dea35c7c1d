HOMES: dict[str, tuple[str, ...]] = {}
