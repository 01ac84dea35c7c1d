"""Time the report, student pages, and saving and loading a fit."""

import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
from timing import best, command, district

import rtiplan as rp


def timings(students, tests, folder):
    scores, fit = folder / "scores.csv", folder / "fit.npz"
    district(students, tests).to_csv(scores, index=False)
    analysis, small = rp.analyze(rp.read_records(scores), 60, 110), students < 1000
    pages = partial(command, "student", scores, "--benchmark", 110, "--fit", fit, "--out", folder)
    some = analysis.plan.roster.student[:500].tolist()
    progress = partial(rp.student_progress, analysis.model, analysis.records, 110, some)
    return {
        "write_outputs": best(partial(rp.write_outputs, analysis, folder), 2 if small else 1),
        "save": best(partial(rp.save, analysis.effect, fit)),
        "load": best(partial(rp.load, fit)),
        "student_progress, 500 students": best(progress, 2),
        "write_student_pages, the same": best(
            partial(rp.write_student_pages, progress(), folder), 1
        ),
        "rtiplan student, one page": pages("--id", analysis.plan.roster.student[0]),
        "rtiplan student --all": pages("--all") if students < 10_000 else None,
        "rtiplan check": command("check", scores),
        "rtiplan backtest": command("backtest", scores),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sizes = (500, 3), (5_000, 4), (100_000, 10)
        print(pd.DataFrame({str(size): timings(*size, Path(scratch)) for size in sizes}).round(3))
