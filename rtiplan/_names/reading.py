HOMES: dict[str, tuple[str, ...]] = {
    "estimation.reading": ("read_records",),
    "estimation.records": ("Records",),
}
