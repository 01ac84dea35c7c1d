"""Time what an analyst runs: the report, student pages, and saving and loading a fit."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import rtiplan as rp
from rtiplan.reporting.outputs import output_files


def seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def command(*arguments):
    line = [sys.executable, "-m", "rtiplan", *map(str, arguments)]
    return seconds(lambda: subprocess.run(line, check=True, capture_output=True))


def district(path, students, tests):
    times, rule = np.linspace(0, 0.72, tests), rp.CutScore()
    scores = rp.GrowthModel(100, 30, treat_eff=0.4).simulate(students, times, rule).scores
    school = scores.student.astype(int) // 500
    scores.assign(school=school, score=scores.score.round(1)).to_csv(path, index=False)


def main(folder):
    scores, out = folder / "scores.csv", folder / "out"
    analyze = "analyze", scores, "--seats", 60, "--benchmark", 110, "--out", out
    student = "student", "--settings", out / "settings.toml", "--fit", out / "fit.npz"
    for students, tests in ((500, 3), (5_000, 4), (100_000, 10)):
        district(scores, students, tests)
        analysis = rp.analyze(rp.read_records(scores), 60, 110)
        if students == 500:
            output_files(analysis)  # fills Numba's cache
        first = analysis.plan.roster.student[0]
        timings = {
            "rtiplan analyze": command(*analyze),
            "of which the checks, report and files": seconds(output_files, analysis),
            "rtiplan student, one page": command(*student, "--id", first, "--out", folder / "a"),
            "save": seconds(rp.save, analysis.effect, folder / "fit.npz"),
            "load": seconds(rp.load, folder / "fit.npz"),
        }
        if students == 500:
            timings["rtiplan student --all"] = command(*student, "--all", "--out", folder / "a")
        print(f"{students:,} students, {tests} tests each")
        for name, taken in timings.items():
            print(f"  {name}: {taken:.3f} s", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
