"""The named scenarios' effects, and saving any scenario."""

import numpy as np
import pytest

import rtiplan as rp
from rtiplan.classroom.catalogue import SCENARIOS


def gains(scenario, seated_until):
    """Return each student's level at the start, and what seats in the first periods left."""

    class Early:
        def act(self, observation, classroom):
            return np.full(200, float(observation["step"] < seated_until))

    env = rp.ClassroomEnv(200, 200, scenario=scenario)
    students = rp.rollout(env, Early()).students
    gain = (students.true_score - students.true_score_without) / env.model.obs_slope
    return students.proficiency.to_numpy(), gain.to_numpy()


def test_a_fading_gain_is_smaller_the_earlier_it_was_made():
    first, through_last, before_last = (gains("fading", until)[1] for until in (1, 9, 8))
    assert first == pytest.approx((through_last - before_last) * 0.43**0.8)


def test_the_peaked_effect_is_largest_at_the_level_that_it_was_made_for():
    level, gain = gains("peaked_effect", 1)
    assert gain == pytest.approx(0.05 * np.exp(-0.5 * ((level + 0.8) / 0.6) ** 2), abs=3e-4)


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_saved_scenario_plays_the_same_year(name, tmp_path):
    scenario = rp.make_scenario(name, n_students=12)
    rp.save(scenario, tmp_path / "scenario.npz")
    both = (
        rp.ClassroomEnv(scenario=scenario),
        rp.ClassroomEnv(scenario=rp.load(tmp_path / "scenario.npz")),
    )
    years = [rp.rollout(env, rp.LowestFirstPolicy()) for env in both]
    assert years[0].reward == years[1].reward and years[0].scores.equals(years[1].scores)


def test_a_loaded_scenario_fills_in_again_what_was_never_given(tmp_path):
    rp.save(rp.Scenario(), tmp_path / "scenario.npz")
    shorter = rp.load(tmp_path / "scenario.npz").changed(schedule=[0, 0.5])
    assert shorter.benchmark == rp.Scenario(schedule=[0, 0.5]).benchmark


@pytest.mark.parametrize("name", ["effect", "objective"])
def test_code_is_not_saved(name, tmp_path):
    with pytest.raises(rp.RtiplanError, match=f"holds no code, and this scenario's {name}"):
        rp.save(rp.Scenario(**{name: lambda *_: 0.0}), tmp_path / "scenario.npz")
    assert not list(tmp_path.iterdir())
