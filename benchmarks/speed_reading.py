"""Time the reading of each kind of file, beside pandas merely loading the same file.

    python benchmarks/speed_reading.py

It needs openpyxl. The exports have the vendors' widths, and their other columns hold filler.
"""

import tempfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
from timing import best, command, district

import rtiplan as rp

TERMS = np.array(["Fall", "Winter", "Spring"])


def padded(columns, width):
    """Fill out an export with columns of which a third hold numbers and a sixth words."""
    table = pd.DataFrame(columns)
    numbers = pd.Categorical.from_codes(np.arange(len(table)) % 99, [str(n) for n in range(99)])
    filler = [numbers, "", "At Benchmark", "", numbers, ""]
    return table.assign(**{f"Other {n}": filler[n % 6] for n in range(width - table.shape[1])})


def map_export(students):
    rows = district(students, 3)
    return padded(
        {
            "TermName": np.tile([f"{term} 2024-2025" for term in TERMS], students),
            "SchoolName": rows.school,
            "StudentID": rows.student,
            "Course": "Reading",
            "TestStartDate": rows.date.dt.strftime("%m/%d/%Y"),
            "TestRITScore": rows.score.round(),
        },
        150,
    )


def fastbridge_export(students):
    rows = district(students, 3)
    columns = {"Local ID": rows.student[::3].array, "FAST ID": "", "School": rows.school[::3].array}
    for index, term in enumerate(TERMS):
        columns[f"{term} aReading Test Theta"] = rows.score[index::3].array
        columns[f"{term} aReading Final Date"] = rows.date[index::3].dt.strftime("%m/%d/%Y").array
    return padded(columns | {"Grade": "Two"}, 101)


def save(table, path):
    if path.suffix == ".csv":
        table.to_csv(path, index=False)
        return path
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.append(list(table))
    for row in table.itertuples(index=False):
        sheet.append([None if cell == "" else cell for cell in row])
    book.save(path)
    return path


def timings(path, **options):
    row = {"MB": path.stat().st_size / 1e6}
    row["read_records"] = best(lambda: rp.read_records(path, **options))
    if path.suffix == ".csv":
        row["pandas"] = best(lambda: pd.read_csv(path))
    else:
        row["pandas"] = best(lambda: pd.read_excel(path, engine="openpyxl"), 1)
        row["pandas, calamine"] = best(lambda: pd.read_excel(path, engine="calamine"))
    return row


if __name__ == "__main__":
    large = district(100_000, 10)
    seated = large[large.tier == 2]
    spells = seated[["student", "tier"]].assign(
        start=seated.date, end=seated.date + pd.Timedelta(days=28), minutes=90 + seated.school % 60
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small_file = save(district(500, 10), folder / "small.csv")
        large_file = save(large, folder / "large.csv")
        rows = {
            "plain, 5,000 rows": timings(small_file),
            "plain, 1,000,000 rows": timings(large_file),
            f"the same, with {len(spells):,} spells": timings(
                large_file, interventions=save(spells, folder / "spells.csv")
            ),
            "MAP, 150,000 x 150": timings(save(map_export(50_000), folder / "map.csv")),
            "FastBridge, 100,000 x 101": timings(
                save(fastbridge_export(100_000), folder / "f.csv")
            ),
            "Excel, plain, 50,000 rows": timings(save(large[:50_000], folder / "plain.xlsx")),
            "Excel, MAP, 6,000 x 150": timings(save(map_export(2_000), folder / "map.xlsx")),
        }
        print(pd.DataFrame(rows).T.round(3).to_string(na_rep=""))
        print(f"a DataFrame of 1,000,000 rows: {best(lambda: rp.read_records(large)):.2f} s")
        for path in (small_file, large_file):
            print(f"rtiplan check {path.name}: {command('check', path, repeat=2):.2f} s")
