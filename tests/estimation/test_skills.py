import numpy as np
import pandas as pd
import pytest
from two_skills import simulate

import rtiplan as rp


def read(tests, spells):
    return {
        name.lower(): rp.read_records(tests, spells, measure=name) for name in ("Reading", "Maths")
    }


@pytest.fixture(scope="module")
def world():
    return simulate(3000, correlation=0.8)


@pytest.fixture(scope="module")
def skills(world):
    return rp.fit_skills(read(*world[:2]))


def test_a_fit_recovers_the_correlations(skills):
    assert skills.correlation.loc["reading", "maths"] == pytest.approx(0.8, abs=0.04)
    assert abs(skills.joint.sitting.prod()) < 0.15


def test_a_programme_acts_on_its_own_skill_alone(world, skills):
    assert skills.fits["reading"].mean == pytest.approx(12, abs=6)
    assert skills.fits["maths"].treat_eff == 0
    declared = rp.read_records(*world[:2], measure="Maths", programmes={"phonics": True})
    assert declared.table.dose.sum() == read(*world[:2])["reading"].table.dose.sum() > 0


def test_the_other_skill_improves_a_forecast_and_its_range_holds(world, skills):
    tests, spells, truth = world
    autumn = read(tests[tests.time < 0.11], spells[:0])
    alone, both = (
        skills.fits["maths"].forecast(autumn["maths"], 0.45),
        skills.forecast(autumn, "maths", 0.45),
    )
    true = 200 + 15 * 0.45 + 10 * truth[1, both.student.astype(int), 1]
    assert np.std(both["mean"] - true) < 0.97 * np.std(alone["mean"] - true)
    assert np.mean((both.lower < true) & (true < both.upper)) == pytest.approx(0.8, abs=0.05)


def test_students_are_matched_however_each_export_spells_them(world, skills, tmp_path):
    tests, spells, _ = world
    records, padded = read(tests, spells), tests.assign(student=tests.student.map("{:06}".format))
    rp.save(skills, tmp_path / "skills.npz")
    respelt = records | {
        "maths": rp.read_records(padded[padded.student != "000007"], measure="Maths")
    }
    found = rp.load(tmp_path / "skills.npz").forecast(respelt, "reading", 0.9)
    expected = skills.forecast(records, "reading", 0.9)
    pd.testing.assert_frame_equal(found[found.student != "7"], expected[found.student != "7"])


def test_skills_that_cannot_be_are_refused(world):
    records = read(*world[:2])
    with pytest.raises(rp.RtiplanError, match="from 2 to 3 skills"):
        rp.fit_skills({"reading": records["reading"]})
    with pytest.raises(rp.RtiplanError, match="would count twice"):
        rp.fit_skills(records | {"again": records["maths"]})
