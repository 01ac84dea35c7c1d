"""Districts that are built to give a child away, and a reader who tries to solve for one.

The reader knows every child's school, grade and subgroups, and each school's seats. The unknowns
are the counts in the joint cells. A cell that must be all or none gives its children away.
"""

import html
import re

import numpy as np
import pandas as pd
from scipy.optimize import Bounds, LinearConstraint, milp

import rtiplan as rp
from rtiplan.analysis import Analysis, Request
from rtiplan.reporting.evidence import Evidence
from rtiplan.reporting.present_rule import against_rule
from rtiplan.reporting.report import render_report

SUBGROUPS = ["poor", "lunch", "origin", "language", "either"]
MODEL = rp.GrowthModel(obs_mean=100, obs_std=30, treat_eff=0.5)


def children(seed):
    """Subgroups that differ by a few children from another, from its rest, or from a sum of two."""
    rng = np.random.default_rng(seed)
    size = int(rng.choice([70, 130, 250, 600]))

    def but_for_a_few(members):
        members = members.copy()
        members[rng.permutation(np.flatnonzero(members))[: rng.choice([1, 1, 2, 5, 9, 12])]] = False
        return np.where(members, "Yes", "No")

    poor = rng.random(size) < 0.45
    origin = rng.choice(list("ABCDEF"), size, p=[0.45, 0.25, 0.18, 0.06, 0.04, 0.02])
    table = {
        "student": [f"s{number:03}" for number in range(size)],
        "school": rng.choice(["Oak", "Elm", "Tiny"], size, p=[0.6, 0.39, 0.01]),
        "grade": rng.choice(["2", "3"], size),
        "poor": np.where(poor, "Yes", "No"),
        "lunch": but_for_a_few(poor),
        "origin": origin,
        "language": but_for_a_few(origin >= "D"),
        "either": but_for_a_few((origin == "B") | (origin == "C")),
        "score": rng.normal(100 - 10 * poor, 30).round(),
    }
    table = pd.DataFrame(table)
    return table.assign(tier=1 + (table.score < table.score.quantile(0.22)))


def report_on(table):
    """Return the report after a second screening, and the children with their planned seats."""
    noise = np.random.default_rng(0).normal(10, 10, len(table)).round()
    later = table.assign(time=0.3, score=table.score + noise, tier=1)
    records = rp.read_records(pd.concat([table.assign(time=0.0), later]), subgroups=SUBGROUPS)
    seats = len(table) // 10
    plan = rp.plan(MODEL, records, seats, 110, [0.3, 0.7])
    analysis = Analysis(records, rp.audit(records), None, "", MODEL, plan, Request(seats, 110))
    evidence = Evidence(
        {"against_rule": against_rule(records, plan.roster)},
        dict.fromkeys(["graph", "estimates", "sensitivity", "more_seats", "backtest"], ""),
    )
    planned = table.student.map(plan.roster.set_index("student").tier) > 1
    return render_report(analysis, evidence), table.assign(had=table.tier > 1, planned=planned)


def rows_of(report, section):
    """Return the text of each cell in each row of a section's tables."""
    text = re.search(rf'<section id="{section}">(.*?)</section>', report, re.DOTALL)[1]
    cells = (re.findall(r"<t[dh]\b.*?</t[dh]>", row, re.DOTALL) for row in text.split("<tr")[1:])
    return [[html.unescape(re.sub("<.*?>", "", cell)).strip() for cell in row] for row in cells]


def percentages(text, knows_the_rounding=False):
    """Read a range. One who knows how it was made can halve it, but for an open end."""
    ends = list(map(int, re.findall(r"\d+", text)))
    low, high = [0, *ends] if "under" in text else [*ends, 100] if "over" in text else ends
    margin = knows_the_rounding * (high - low) / 4
    return low + margin * (low > 0), high - margin * (high < 100)


def statements(report, table):
    """Return for each fact the (members, range) of every figure that the report gives about it."""
    said = {"had": [], "planned": []}
    for row in rows_of(report, "subgroups")[1:]:
        if len(row) == 1:
            labels, named = table[row[0].lower()], []
            continue
        members = ~labels.isin(named) if row[0] == "All other groups" else labels == row[0]
        named.append(row[0])
        said["had"].append((members, row[-2]))
        said["planned"].append((members, row[-1]))
    for school, seated, *_ in rows_of(report, "placements")[1:]:
        if "%" in seated:
            said["had"].append((table.school == school, seated))
    return said


def given_away(table, fact, counts):
    """Return the children whose `fact` follows from `counts`, a list of (members, least, most)."""
    cell = table.groupby(["school", "grade", *SUBGROUPS]).ngroup().to_numpy()
    size, truth = np.bincount(cell), np.bincount(cell, table[fact])
    members, least, most = zip(*counts, strict=True)
    matrix = np.array([np.bincount(cell, each) > 0 for each in members], dtype=float)
    assert (least <= matrix @ truth).all() and (matrix @ truth <= most).all(), "a figure is false"
    # Each step seeks a district that fits every figure, and differs in a cell that is still alike.
    alike = (truth == 0) | (truth == size)
    while alike.any():
        away = np.where(truth == 0, -1.0, 1.0) * alike
        fits = LinearConstraint(matrix, least, most)
        other = milp(away, constraints=fits, integrality=1, bounds=Bounds(0, size)).x.round()
        if not (alike & (other != truth)).any():
            break
        alike &= other == truth
    return table[alike[cell]]


def attack(seed):
    """Count the facts about children that one report gives away, as printed and when halved."""
    report, table = report_on(children(seed))
    return tuple(_solve(report, table, knows_the_rounding) for knows_the_rounding in (False, True))


def _solve(report, table, knows_the_rounding):
    found = 0
    for fact, said in statements(report, table).items():
        counts = []
        for members, text in said:
            low, high = np.array(percentages(text, knows_the_rounding)) * members.sum() / 100
            counts.append((members, np.ceil(low - 1e-9), np.floor(high + 1e-9)))
        known = table
        if fact == "planned":
            schools = [table.school == school for school in table.school.unique()]
            counts += [(members, *[table.planned[members].sum()] * 2) for members in schools]
            # That a school has a seat for everybody is known without the report.
            known = table[~table.groupby("school").planned.transform("all")]
        found += given_away(table, fact, counts).index.isin(known.index).sum()
    return int(found)
