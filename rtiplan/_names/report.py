HOMES: dict[str, tuple[str, ...]] = {
    "rtiplan.analysis": ("Analysis", "analyze"),
    "rtiplan.outputs": ("write_outputs",),
    "rtiplan.saving": ("load", "save"),
    "rtiplan.student_page": ("write_student_pages",),
    "rtiplan.students": ("StudentProgress", "student_progress"),
}
