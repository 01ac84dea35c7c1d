"""One classroom's year, as a Gymnasium environment."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded

from rtiplan.causal.reads import Reads
from rtiplan.classroom.batch import (
    RENDER_MODES,
    check_render_mode,
    one_classroom,
)
from rtiplan.classroom.catalogue import make_scenario
from rtiplan.classroom.render import draw
from rtiplan.classroom.scenario import ObsType, Scenario
from rtiplan.classroom.seating import NO_YEAR, Seating
from rtiplan.classroom.two_skill_batch import TwoSkillBatch, new_batch
from rtiplan.estimation.arrays import Floats
from rtiplan.estimation.errors import RtiplanError
from rtiplan.estimation.growth.cohorts import Cohort
from rtiplan.estimation.growth.model import GrowthModel
from rtiplan.estimation.growth.streams import Streams


class Policy(Protocol):
    """Chooses an action. `reads` declares what it looks at, from which its graph follows."""

    @property
    def reads(self) -> frozenset[Reads]: ...

    def act(self, observation: ObsType, classroom: "ClassroomEnv") -> np.ndarray: ...


class ClassroomEnv(gymnasium.Env[ObsType, np.ndarray]):
    """Students grow by a growth model. After a test, the agent chooses who has support next.

    ## Action space
    `Box(-1, 1, (n_students,))`: a priority for each student. Those above zero are seated,
    highest first, while seats and money last. So a vector of ones and zeros is a placement.
    With three tiers, a priority above 0.5 asks for Tier 3, and failing that for Tier 2.
    `action_for(tiers)` turns a placement into an action, and `action_by_rank` a ranking.

    ## Observation space
    A `Dict`. Proficiency, slope and responsiveness stay hidden.
    - `scores` (tests, n_students): the scores so far, and 0 where there is none
    - `observed` (tests, n_students): 1 where there is a score
    - `seated` (tests - 1, n_students): 1 where the student had Tier 2 or 3 after that test
    - `step`: the index of the latest test; `time` (1,): its time in years
    - `seats` (2,): the seats of Tiers 2 and 3 that can be paid for now; `budget` (1,): money left
    - with three tiers, `tier3`; where groups differ, `group`; with logs, `worked` and `mastered`

    With two skills, the action and those first three arrays have a leading axis of skills, and
    `seats` are the two programmes'. A child has one seat at most.

    ## Rewards
    Zero until the last step. Then the objective, averaged over students: by default, minus the
    points by which the error-free score falls short of the benchmark. With `reward="gain"`, each
    step pays what its seats add to that, so a year's rewards sum to its gain over no support.

    ## Episode end
    It terminates at the last time of `schedule`, and is never truncated.

    ## Info
    Empty. With `reveal=True`: `proficiency`, `slope`, `eta`, `true_score` and `treat_eff`.

    ## Arguments
    `scenario` is a name or a `Scenario`. `fit` makes it a district's twin. Any field of
    `Scenario` may be given to change it.
    """

    metadata = {"render_modes": RENDER_MODES, "render_fps": 2}  # noqa: RUF012

    def __init__(
        self,
        n_students: int | None = None,
        seats: int | None = None,
        model: GrowthModel | None = None,
        schedule: Sequence[float] | None = None,
        benchmark: float | None = None,
        objective: Any = None,
        absence: float | None = None,
        reveal: bool = False,
        render_mode: str | None = None,
        *,
        scenario: str | Scenario = "almond",
        reward: str = "final",
        **changes: Any,
    ) -> None:
        named = {
            "n_students": n_students,
            "seats": seats,
            "model": model,
            "schedule": schedule,
            "benchmark": benchmark,
            "objective": objective,
            "absence": absence,
        }
        changes |= {name: value for name, value in named.items() if value is not None}
        self.scenario = made = make_scenario(scenario, **changes)
        self.reveal, self.render_mode = reveal, check_render_mode(render_mode)
        self._batch = batch = new_batch(made, 1, reward)
        self.action_space, self.observation_space = batch.action_space, batch.observation_space  # type: ignore[assignment]
        self.n_students, self.seats, self.model = made.n_students, made.seats, made.model
        self.schedule, self.objective = made.schedule, batch.objective
        self.reward_kind = reward
        self.benchmark = np.full(made.n_students, made.benchmark)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[ObsType, dict[str, Any]]:
        super().reset(seed=seed)
        self._batch.start(self._batch.all, Streams([self.np_random]))
        return self.observe(), self._info()

    def step(self, action: np.ndarray) -> tuple[ObsType, float, bool, bool, dict[str, Any]]:
        batch = self._under_way()
        reward = batch.step(batch.all, batch.priorities(action, self._batch.action_shape))
        return self.observe(), float(reward[0]), bool(batch.ended[0]), False, self._info()

    def observe(self) -> ObsType:
        """Return the present observation, as it is before any wrapper."""
        return one_classroom(self._batch.observe(), 0)

    def render(self) -> Any:
        """Return the year so far, as the agent sees it, in text or as an image."""
        return draw(self.render_mode, self.scenario, self.observe())

    def action_for(self, tiers: Any) -> np.ndarray:
        """Return the action that puts each student in these tiers (1, 2 or 3) for the period.

        Tiers that need more seats or money than there is raise an error.
        """
        return self._under_way().action_for(tiers, self._batch.action_shape)

    def action_by_rank(self, numbers: Any) -> np.ndarray:
        """Return the action that fills every seat from the highest of any numbers down."""
        return self._batch.action_by_rank(numbers, self._batch.action_shape)

    def check_action(self, action: Any) -> None:
        """Raise an error for an action that `step` would refuse, or would only warn of."""
        self._batch.priorities(action, self._batch.action_shape, strict=True)

    def dice(self) -> np.random.Generator:
        """Return a policy's random numbers for this decision. They touch no student's noise."""
        cohorts = self._under_way().cohorts
        year = cohorts.noise[0, :2, 0].copy().view(np.uint64)  # only a seed: hashing hides it
        return np.random.default_rng([*year.tolist(), int(cohorts.test[0])])

    def hidden_states(self, policy: Policy) -> Cohort:
        """Show the students' true states to a policy that declares that it reads them."""
        if Reads.PROFICIENCY not in policy.reads:
            raise RtiplanError("Only a policy whose reads hold Reads.PROFICIENCY sees the truth.")
        if self.skills:
            raise RtiplanError("With two skills, ask one of classroom.skills for its truth.")
        return self._under_way().cohorts.cohort(0)

    def outcomes(self) -> dict[str, Floats]:
        """Return the truth about each student, once the year is over. See `Rollout.students`."""
        if not (self._batch.ended[0] and self._batch.begun):
            raise RtiplanError("A year's outcomes are known once it has run to its end.")
        return self._batch.outcomes(0)

    @cached_property
    def skills(self) -> list["ClassroomEnv"]:
        """With two skills, each as a classroom of its own, to look at and never to step."""
        views = []
        for batch in self._batch.skills if isinstance(self._batch, TwoSkillBatch) else ():
            views.append(view := ClassroomEnv(scenario=batch.scenario))
            view._batch = batch
        return views

    def posterior_draw(self) -> int:
        """Return which of a twin's `scenario.draws` is this year's truth. No policy may ask."""
        return int(self._batch.cohorts.draw[0])

    def _under_way(self) -> Seating:
        if self._batch.ended[0]:
            raise ResetNeeded(NO_YEAR)
        return self._batch

    def _info(self) -> dict[str, Any]:
        return one_classroom(self._batch.reveal(), 0) if self.reveal else {}
