"""The options of what to plan and report, which `analyze` and `plan` share."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import click

from rtiplan.commands._shared import INPUT, benchmark_option, one_or_by_label, year_end_option

TEAMS = "teams"
_Command = TypeVar("_Command", bound=Callable[..., None])

# The keys of each kind of table: a type, or a list or a mapping by label of one.
_PROGRAMME = {
    "seats": {"": click.IntRange(0)},
    "cost": click.FloatRange(0),
    "skill": click.STRING,
    "grades": [click.STRING],
    "tier": click.IntRange(2, 3),
}
_SKILL = {
    "measure": click.STRING,
    "benchmark": {"": click.FLOAT},
    "also": [click.STRING],
    "subject": [click.STRING],
}


def _tables(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...], *, keys: dict[str, Any]
) -> dict[str, dict[str, Any]]:
    """Read NAME, NAME:KEY=VALUE and NAME:KEY:LABEL=VALUE as a table for each name."""
    tables: dict[str, dict[str, Any]] = {}
    pattern = re.compile(rf"(.+?)(?: *: *({'|'.join(keys)})(?: *:([^=]+))? *=(.+))?", re.IGNORECASE)
    for text in texts:
        match = pattern.fullmatch(text.strip())
        if not match or "=" in match[1]:
            raise click.BadParameter(
                f"{text!r} is not NAME:KEY=VALUE. The keys are: {', '.join(keys)}."
            )
        table, key, label = tables.setdefault(match[1], {}), (match[2] or "").lower(), match[3]
        if not key:
            continue
        kind, value = keys[key], match[4].strip()
        if isinstance(kind, list) and not label:
            table.setdefault(key, []).append(value)
        elif label and isinstance(kind, dict) and isinstance(table.setdefault(key, {}), dict):
            table[key][label.strip()] = kind[""].convert(value, option, context)
        elif label or key in table:
            raise click.BadParameter(f"give {match[1]}'s {key} once, or once for each label.")
        else:
            table[key] = (kind[""] if isinstance(kind, dict) else kind).convert(
                value, option, context
            )
    return tables


def _numbers(name: str, metavar: str, text: str) -> Any:
    """Declare an option that takes one number, or LABEL=NUMBER several times."""
    return click.option(name, multiple=True, callback=one_or_by_label, metavar=metavar, help=text)


_OPTIONS = (
    _numbers("--seats", "N", "Tier 2 seats in each school. Or SCHOOL=N, once for each school."),
    benchmark_option,
    year_end_option,
    _numbers(
        "--limit",
        "LEVEL=N",
        "The most Tier 2 seats in each classroom, grade, school or district. Or LEVEL:LABEL=N.",
    ),
    _numbers("--tier3-limit", "LEVEL=N", "The same for Tier 3. Without it, Tier 3 stays as it is."),
    _numbers(
        "--budget", "MONEY", "The money left for this year. Or SCHOOL=MONEY, for each school."
    ),
    _numbers("--cost", "MONEY", "The cost of a student's year in Tier 2. Or 2=MONEY and 3=MONEY."),
    click.option(
        "--programme",
        "--program",
        multiple=True,
        callback=partial(_tables, keys=_PROGRAMME),
        metavar="NAME[:KEY=VALUE]",
        help="A programme to choose among, with any of its seats, cost, skill, grades and tier.",
    ),
    click.option(
        "--skill",
        multiple=True,
        callback=partial(_tables, keys=_SKILL),
        metavar="NAME:KEY=VALUE",
        help="A further skill in the SCORES: its measure and benchmark, and any also or subject.",
    ),
    click.option(
        "--seats-each",
        type=click.IntRange(1),
        help="The skills that one child may have a seat in (default 1).",
    ),
    click.option(
        "--decision",
        multiple=True,
        metavar="WHEN",
        help="A later decision this year. May be repeated.",
    ),
    click.option(
        "--objective",
        type=click.Choice(["shortfall", "proficiency"]),
        help="Reduce the points below the benchmark (default), or raise the number who reach it.",
    ),
    click.option("--locked", type=INPUT, help="File of students who keep a seat: student, [tier]."),
    click.option("--excluded", type=INPUT, help="File of students who get no seat: student."),
    click.option(
        "--changes",
        multiple=True,
        type=INPUT,
        help="A team's changes.csv, with its locks and exclusions. May be repeated.",
    ),
    _numbers("--floor", "SCORE", "A latest score below this guarantees a seat. Or GRADE=SCORE."),
    click.option("--min-stay-weeks", type=float, help="How long a seat must be kept."),
    click.option("--group-size", type=int, nargs=2, metavar="MIN MAX", help="Of Tier 2's groups."),
    click.option(
        "--interventionists",
        type=INPUT,
        help="File of who teaches: name, school, students or groups, [grades], [programmes].",
    ),
    click.option(
        "--lottery",
        type=float,
        metavar="SHARE",
        help="Draw for this share of the seats, such as 0.2, among students of nearly equal need.",
    ),
    click.option(
        "--teams", is_flag=True, help="Write a page for each school's team. They name students."
    ),
    click.option(
        "--outcome",
        metavar="NAME",
        help="Another measure, such as the state test, to forecast and judge by.",
    ),
    _numbers("--outcome-benchmark", "SCORE", "The score to reach on it. Or GRADE=SCORE."),
    _numbers(
        "--season-benchmark",
        "SEASON=SCORE",
        "The benchmark of an earlier screening, such as fall. Or SEASON:GRADE=SCORE.",
    ),
    click.option(
        "--sensitivity",
        type=click.FloatRange(0, 1, min_open=True),
        help="The sensitivity that a cut on the screener should meet (default 0.9).",
    ),
    click.option(
        "--monitoring-weeks", type=float, help="The weeks between seated students' tests."
    ),
    click.option(
        "--trial", type=INPUT, help="A fit from `rtiplan lps`, whose effect to plan with."
    ),
    click.option("--trial-years", type=float, help="How long the trial's support lasted."),
    click.option("--trial-points", type=float, help="The score points in a unit of its outcome."),
    click.option(
        "--logs", type=INPUT, help="These students' mastery logs: student, item, response."
    ),
    click.option(
        "--sections", type=float, help="The responses that a seat adds to a log in a period."
    ),
    click.option(
        "--extra-seats",
        type=click.IntRange(1),
        help="How many more seats to put a value on (default 10).",
    ),
)


def planning_options(command: _Command) -> _Command:
    """Add the options, which `_arguments.read_and_arrange` turns into `analyze`'s arguments."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
