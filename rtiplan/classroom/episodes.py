"""Playing every policy through the same episodes."""

import copy
import math
import time
from functools import partial
from typing import NamedTuple

import gymnasium
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker

from rtiplan.causal.reads import Reads
from rtiplan.classroom.beliefs import BeliefObservation
from rtiplan.classroom.env import ClassroomEnv, Policy
from rtiplan.classroom.rollouts import Rollout, classroom_of, play_year
from rtiplan.classroom.scenario import ObsType, tiers_of
from rtiplan.estimation.arrays import Floats, Ints
from rtiplan.estimation.errors import RtiplanError
from rtiplan.estimation.growth.overlap import is_extrapolated
from rtiplan.estimation.workers import Workers, run_tasks

TRAITS = ("proficiency", "slope", "eta", "true_score_without", "utility_without")
MEASURES = ("utility", "gain", "reached", "seat_years", "cost", "placements", "extrapolated")
"""The last two are kept only where the scenario says whom its records seated."""
_TASK_SECONDS = 0.5  # long beside the cost of sending a task to a worker
_PLAIN_WRAPPERS = (OrderEnforcing, PassiveEnvChecker, BeliefObservation)


class Episodes(NamedTuple):
    """What came of each episode, along the first axis."""

    traits: Floats  # (episodes, traits, students)
    outcomes: Floats  # (episodes, policies, measures, students)
    rewards: Floats  # (episodes, policies), as the outermost wrapper gave them
    own_rewards: Floats  # the same, as the classroom gave them
    draws: Ints  # which of the scenario's draws was the truth


def play(
    env: gymnasium.Env, policies: list[Policy], seeds: list[int], workers: Workers
) -> Episodes:
    """Play the episodes, in other processes if that pays. How they are split changes nothing."""
    some = partial(_play, env, policies)
    parts = [some(seeds[:1])]  # this one loads the compiled code
    start = time.perf_counter()
    parts.append(some(seeds[1:2]))
    each = max(time.perf_counter() - start, 1e-5)
    size = math.ceil(min(_TASK_SECONDS / each, len(seeds) / 2))
    tasks = [seeds[first : first + size] for first in range(2, len(seeds), size)]
    parts += run_tasks(some, tasks, workers, "Episodes", each * len(seeds))
    columns = zip(*(episode for part in parts for episode in part), strict=True)
    return Episodes(*map(np.array, columns))


def rewards_without_support(env: gymnasium.Env, seeds: list[int], workers: Workers) -> Floats:
    """Return the reward that a wrapper gives in each episode when nobody is seated."""
    played = play(env, [_LowestAction(env.action_space)], seeds, workers)
    if played.outcomes[:, :, MEASURES.index("seat_years")].any():
        raise RtiplanError(
            "Wrappers have changed the reward and the actions, and the lowest action seats "
            "somebody, so there is no year without support to compare with. Leave off the action "
            "wrapper, and convert the action in the policy's act."
        )
    return played.rewards[:, 0]


class _LowestAction:
    """Seats nobody through any wrapper that keeps the order of priorities."""

    reads = frozenset[Reads]()

    def __init__(self, space: gymnasium.Space) -> None:
        self.action = np.zeros(space.shape or (), space.dtype)
        if isinstance(space, gymnasium.spaces.Box) and (space.low != -1).any():
            self.action = np.where(space.bounded_below, space.low, self.action)

    def act(self, observation: ObsType, classroom: ClassroomEnv) -> np.ndarray:
        return self.action


def _play(env: gymnasium.Env, policies: list[Policy], seeds: list[int]) -> list[tuple]:
    # The caller's classroom may be in mid-year, and threads must not share one.
    scenario = classroom_of(env).scenario
    shared = {id(fixed): fixed for fixed in (scenario, scenario.course)}
    own, remembers = copy.deepcopy(env, dict(shared)), _may_remember(env)
    paid = "gain" if classroom_of(env).reward_kind == "gain" else "utility"
    episodes = []
    for seed in seeds:
        years = [
            play_year(copy.deepcopy(env, dict(shared)) if remembers else own, policy, seed)
            for policy in policies
        ]
        outcomes = np.array([_outcomes(year) for year in years])
        traits = np.array([years[0].truth[name] for name in TRAITS])
        rewards = [year.reward for year in years], outcomes[:, MEASURES.index(paid)].mean(axis=1)
        episodes.append((traits, outcomes, *rewards, years[0].draw))
    return episodes


def _outcomes(year: Rollout) -> list[np.ndarray]:
    """Return each of `MEASURES` for each student."""
    scenario, truth, tiers = year.scenario, year.truth, tiers_of(year.observation)
    if not truth:
        raise RtiplanError("A wrapper ended the year early, so it has no outcome.")
    by_kind = tiers == 2 if scenario.skills else np.array([tiers == 2, tiers == 3])
    years = np.diff(scenario.schedule) @ by_kind
    gain = truth["utility"] - truth["utility_without"]
    reached = truth["true_score"] >= scenario.benchmark
    measures = [truth["utility"], gain, reached, years.sum(axis=0), scenario.seat_costs @ years]
    if scenario.seated_ranges is not None:
        placed = tiers[scenario.decisions]
        standing = np.array([scenario.standing(year.observation, at) for at in scenario.decisions])
        outside = is_extrapolated(placed, standing, scenario.seated_ranges)
        measures += [(placed > 1).sum(axis=0), outside.sum(axis=0)]
    return measures


def _may_remember(env: gymnasium.Env) -> bool:
    """Say whether a wrapper may carry something past a reset, as `NormalizeObservation` does."""
    while isinstance(env, _PLAIN_WRAPPERS):
        env = env.env
    return env is not env.unwrapped
