import numpy as np
import pandas as pd
import pytest
from command_line import run
from two_skills import simulate

import rtiplan as rp


@pytest.fixture(scope="module")
def world():
    tests, spells, _ = simulate(400)
    return dict(list(tests.groupby("measure"))), spells


def test_nothing_is_pooled_without_being_named(world):
    tests, spells = world
    alone = rp.read_records(list(tests.values()), spells, measure="Reading")
    assert alone.others is None
    assert alone.unused_measures == {n: len(t) for n, t in tests.items() if n != "Reading"}
    both = rp.read_records(list(tests.values()), spells, measure="Reading", also="Probe")
    pd.testing.assert_frame_equal(both.table, alone.table)
    assert len(both.others.table) == len(tests["Probe"])
    assert both.account.counts.rows.sum() == sum(map(len, tests.values())) + len(spells)


def test_check_says_which_other_measures_could_be_used(world, tmp_path):
    pd.concat(world[0].values()).to_csv(tmp_path / "all.csv", index=False)
    said = " ".join(
        run("check", tmp_path / "all.csv", "--measure", "Reading", "--also", "State").output.split()
    )
    assert "Other measures in use: State (400 scores)" in said
    assert "if they are of the same skill: Probe (" in said
    assert "another skill, for --skill: Maths (1,200 scores)" in said


def test_a_file_that_names_no_measure_is_named_by_its_own_name(world, tmp_path):
    tests, spells = world
    files = [tmp_path / "screenings.csv", tmp_path / "Weekly Probes.csv"]
    for file, name in zip(files, ("Reading", "Probe"), strict=True):
        tests[name].drop(columns="measure").to_csv(file, index=False)
    records = rp.read_records(files, spells, also="weekly probes.csv")
    assert (len(records), records.others.measures) == (1200, ["Weekly Probes"])


def test_every_row_that_is_left_out_has_its_reason(world):
    tests, spells = world
    probes = tests["Probe"].reset_index(drop=True)
    probes.loc[0, "student"], probes.loc[1, "score"], probes.loc[2, "score"] = 9999, 999, np.nan
    rare = probes[3:13].assign(measure="Rare")
    files = [tests["Reading"], pd.concat([probes, probes[20:21], rare])]
    records = rp.read_records(files, spells, measure="Reading", also=["Probe", "Rare"])
    reasons = records.set_aside[records.set_aside.file.str.contains(r"\(2\)")].reason
    assert reasons.value_counts().to_dict() == {
        "a measure takes 20 students, and scores that differ": 10,
        "student has no screening": 1,
        "implausible score": 1,
        "no score": 1,
        "duplicate": 1,
    }
    assert any(note.startswith("Rare is not used") for note in records.notes)


@pytest.mark.parametrize(
    ("also", "words"), [("Reading", "is the measure itself"), ("Spelling", "Maths, Probe, Reading")]
)
def test_a_wrong_name_is_refused(world, also, words):
    with pytest.raises(rp.RecordsError, match=words):
        rp.read_records(list(world[0].values()), measure="Reading", also=also)


@pytest.fixture(scope="module")
def changed():
    """The first year is on a screener with a third of the spread, and twice the growth in SDs."""
    tests, spells, _ = simulate(2000, years=2)
    same = tests[tests.measure == "Reading"].assign(
        grade=3, student=lambda t: t.student + 10_000 * (t.time // 1)
    )
    spells = spells.assign(student=spells.student + 10_000 * (spells.start // 1))
    old = same.time < 1
    return (
        same,
        same.assign(
            measure=np.where(old, "Old", "Reading"),
            score=same.score.mask(old, (same.score + 40 * same.time) / 3),
        ),
        spells,
    )


def test_a_former_screener_keeps_its_years_in_the_estimate(changed):
    same, mixed, spells = changed
    whole = rp.estimate_effect(rp.read_records(same, spells))
    linked = rp.read_records(mixed, spells, measure="Reading", also="Old")
    found = rp.estimate_effect(linked)
    assert linked.table.linked.sum() == 6000
    assert linked.account.counts.rows.sum() == len(mixed) + len(spells)
    assert found.students_seated == whole.students_seated
    assert (found.mean, found.std) == pytest.approx((whole.mean, whole.std), rel=0.12)


def test_a_former_screeners_growth_is_not_taken_for_the_new_ones(changed):
    _, mixed, spells = changed
    records = rp.read_records(mixed[mixed.time < 1.2], spells, measure="Reading", also="Old")
    analysis = rp.analyze(records, 100, 160)
    assert analysis.effect is not None
    assert not analysis.plan.growth_is_known
    assert len(rp.backtest(records).table)


def test_a_file_that_has_no_scores_yet_is_awaited(world, write):
    files = [world[0]["Reading"], write("student,time,score\n")]
    records = rp.read_records(files, world[1], also=files[1].name)
    assert "has no scores yet" in records.notes[-1]
    assert rp.analyze(records, 20, 160, outcome=files[1].stem).request.outcome is None


def test_a_test_that_is_given_beside_the_screener_is_no_former_one(shared):
    scores = pd.read_csv(shared / "data/trials/ecri.csv").query("time < 1")
    records = rp.read_records(scores, measure="ORF", also=["SAT10", "NWF"])
    assert not records.linked.any()
