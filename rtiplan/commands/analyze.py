"""`rtiplan analyze`."""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import rtiplan
from estimation.errors import RtiplanError
from rtiplan.commands._shared import INPUT, one_or_by_label, out_option, plain_errors, seed_option

if TYPE_CHECKING:
    from rtiplan.analysis import Analysis


@click.command(
    epilog="""\b
Examples:
  rtiplan analyze scores.csv --seats 10 --benchmark 110 --out out
  rtiplan analyze scores.csv --interventions groups.csv --seats 10 \\
      --benchmark 2=90 --benchmark 3=110 --out out"""
)
@click.argument("scores", type=INPUT)
@click.option("--interventions", type=INPUT, help="CSV file of student, start, end and tier.")
@click.option(
    "--seats",
    required=True,
    multiple=True,
    callback=one_or_by_label,
    metavar="N",
    help="Tier 2 seats in each school. Or SCHOOL=N, once for each school.",
)
@click.option(
    "--benchmark",
    required=True,
    multiple=True,
    callback=one_or_by_label,
    metavar="SCORE",
    help="The score to reach by the year's end. Or GRADE=SCORE, once for each grade.",
)
@out_option
@click.option(
    "--year-end",
    metavar="WHEN",
    help="When the plan ends: a date (default 15 June), or a time (the next whole number).",
)
@click.option("--measure", help="The test to use, where the file has several.")
@click.option(
    "--date-order",
    type=click.Choice(["month-first", "day-first"]),
    help="How to read dates such as 03/04/2024.",
)
@click.option(
    "--year-start-month",
    default=8,
    type=click.IntRange(1, 12),
    help="The month in which a school year starts (default 8, August).",
)
@seed_option
def command(
    scores: Path,
    interventions: Path | None,
    seats: Any,
    benchmark: Any,
    out: Path,
    year_end: str | None,
    seed: int,
    **reading: Any,
) -> None:
    """Audit the placements, estimate the effect and plan the seats.

    SCORES is a CSV file with a row for each test: student, score, and date or time (in years).
    It may also have tier, school, grade and window.
    """
    from rtiplan.outputs import FILES

    with plain_errors():
        for source in filter(None, (scores, interventions)):
            if any((out / name).exists() and source.samefile(out / name) for name in FILES):
                raise RtiplanError(f"The output would overwrite {source}. Give another --out.")
        records = rtiplan.read_records(scores, interventions, **reading)
        end = year_end if year_end is None or records.clock.origin else click.FLOAT(year_end)
        click.echo(f"Read {records.table.score.count():,} scores. Fitting the model...", err=True)
        finish(rtiplan.analyze(records, seats, benchmark, end, seed), out)


def finish(analysis: "Analysis", out: Path) -> None:
    from rtiplan.findings import findings, points

    rtiplan.write_outputs(analysis, out)
    words = findings(analysis)
    effect = f"{words.headline} {words.effect}"
    if analysis.true_effect is not None:
        effect += f" The truth is {points(analysis.true_effect, analysis)}."
    notes = [f"Note: {note}" for note in words.notes]
    for paragraph in (effect, words.verdict, words.seats, *notes):
        click.echo(f"\n{textwrap.fill(paragraph, 88, break_on_hyphens=False)}")
    click.echo(f"\nOpen {out / 'report.html'}. roster.csv and result.json are beside it.")
