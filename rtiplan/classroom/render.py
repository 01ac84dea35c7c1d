"""A classroom's year so far, as the agent sees it, in text and as an image."""

from typing import Any

import numpy as np

from rtiplan.classroom.scenario import ObsType, Scenario, of_skill, tiers_of

_MARKS = {1: " ", 2: "*", 3: "#"}
_COLUMNS = 12  # the latest tests that fit on a line


def draw(
    mode: str | None, scenario: Scenario, observation: ObsType, title: str = ""
) -> str | np.ndarray | None:
    """Render an observation in one of Gymnasium's modes."""
    if mode is None:
        return None
    if scenario.skills:
        frames: list[Any] = [
            draw(mode, skill, of_skill(observation, index), f"{name}: ")
            for index, (name, skill) in enumerate(scenario.skills.items())
        ]
        return "\n".join(frames) if mode == "ansi" else np.vstack(frames)
    tests = int(observation["step"]) + 1
    scores = np.where(observation["observed"], observation["scores"], np.nan)[:tests]
    tiers = tiers_of(observation)[: tests - 1]
    show = _as_text if mode == "ansi" else _as_image
    return show(scenario, title + _heading(scenario, observation), scores, tiers)


def _heading(scenario: Scenario, observation: ObsType) -> str:
    times, (tier2, tier3) = scenario.schedule, observation["seats"]
    parts = [f"Time {observation['time'][0]:.2f} of {times[-1]:.2f}"]
    if observation["step"] == len(times) - 1:
        parts.append("The year is over")
    else:
        parts.append(f"Seats: {tier2} in Tier 2" + f", {tier3} in Tier 3" * bool(tier3))
    if scenario.budget is not None:
        parts.append(f"Budget left: {observation['budget'][0]:,.2f}")
    return ". ".join([*parts, f"Benchmark: {scenario.benchmark:.{_decimals(scenario)}f}."])


def _decimals(scenario: Scenario) -> int:
    mean, std = (values[0] for values in scenario.score_norms)
    low, high = scenario.model.scale.to_points(np.array([mean - std, mean + std]))
    return int(np.clip(2 - np.floor(np.log10((high - low) / 2 * 1.01)), 0, 6))


def _as_text(scenario: Scenario, heading: str, scores: np.ndarray, tiers: np.ndarray) -> str:
    decimals, shown = _decimals(scenario), range(len(scores))[-_COLUMNS:]
    rows = [["student", *(f"{scenario.schedule[test]:.2f} " for test in shown)]]
    for student in range(scenario.n_students):
        rows.append([str(student + 1)])
        for test in shown:
            score = scores[test, student]
            mark = _MARKS[tiers[test, student]] if test < len(tiers) else " "
            rows[-1].append(("-" if np.isnan(score) else f"{score:.{decimals}f}") + mark)
    width = max(len(cell) for row in rows for cell in row)
    lines = [" ".join(cell.rjust(width) for cell in row).rstrip() for row in rows]
    key = "* Tier 2 after this test, " + "# Tier 3, " * bool(scenario.tier3_seats) + "- no score"
    return "\n".join([heading, *lines, key]) + "\n"


def _as_image(
    scenario: Scenario, heading: str, scores: np.ndarray, tiers: np.ndarray
) -> np.ndarray:
    # Matplotlib is slow to load, and training never needs it.
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.collections import LineCollection

    from rtiplan.colours import ALERT, GREY, INK
    from rtiplan.figures import new_axes

    axes, times = new_axes(4.8), scenario.schedule[: len(scores)]
    heights = np.full(scores.shape, np.nan)
    for student, seen in enumerate(~np.isnan(scores.T)):
        if seen.any():
            heights[:, student] = np.interp(times, times[seen], scores[seen, student])
    points = np.stack(np.broadcast_arrays(times[:, None], heights), axis=-1)
    segments = np.stack([points[:-1], points[1:]], axis=2)
    # Past a student's last score the line goes on, level, only to show a seat.
    scored_later = np.logical_or.accumulate(~np.isnan(scores[:0:-1]))[::-1]
    tiers = np.where(scored_later | (tiers > 1), tiers, 0)
    styles = {1: (GREY, 0.6, "solid"), 2: (INK, 2.2, "solid"), 3: (ALERT, 3.2, (0, (2, 0.7)))}
    for tier in (1, 2, 3) if scenario.tier3_seats else (1, 2):
        colour, width, dashes = styles[tier]
        lines = LineCollection(list(segments[tiers == tier]), color=colour, linewidth=width)
        lines.set(linestyle=dashes, label=f"Tier {tier}", alpha=0.5 if tier == 1 else 1)
        axes.add_collection(lines)
    axes.plot(points[..., 0].ravel(), scores.ravel(), ".", color="black", ms=3, label="score")
    end = scenario.schedule[-1]
    axes.plot(end, scenario.benchmark, "<", color=ALERT, ms=11, label="year-end benchmark")
    # The limits are fixed for the year, so that the frames of a film line up.
    mean, std = scenario.score_norms
    low, high = scenario.model.scale.to_points(
        np.array([(mean - 3.5 * std).min(), (mean + 4 * std).max()])
    )
    margin = (end - times[0]) / 40
    axes.set(xlim=(times[0] - margin, end + margin), xlabel="Time in years", ylabel="Score")
    axes.set_ylim(min(low, scenario.benchmark), max(high, scenario.benchmark))
    axes.text(0.01, 1, heading, transform=axes.transAxes, va="top", parse_math=False)
    axes.legend(loc="upper left", bbox_to_anchor=(0, 0.97), ncols=5, frameon=False)
    canvas = FigureCanvasAgg(axes.figure)  # type: ignore[arg-type]
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3].copy()
