"""`rtiplan backtest`."""

from pathlib import Path
from typing import Any

import click

import rtiplan
from rtiplan.commands._reading import reading_options
from rtiplan.commands._settings import settings_option
from rtiplan.commands._shared import read_with_progress, say, seed_option, show


@click.command(
    epilog="""\b
Examples:
  rtiplan backtest scores.csv
  rtiplan backtest --settings out/settings.toml"""
)
@reading_options
@settings_option
@seed_option
def command(settings: Path | None, seed: int, **reading: Any) -> None:
    """Test the forecasts on screenings that are held back.

    It prints how often each range held the score, and the error beside that of a regression and
    of each student's trend line. A ratio under 1 means that the forecast's error is the smaller.
    """
    records = read_with_progress(reading)
    say("Testing the forecasts...")
    result = rtiplan.backtest(records, seed=seed)
    show(result.summary)
    for window, rows in result.table.groupby("window", sort=False):
        table = rows.drop(columns="window").set_index("students").rename_axis(None).T
        click.echo(f"\nForecasting a screening when {window}:")
        click.echo(table.to_string(float_format=lambda value: f"{round(value, 2):g}", na_rep=""))
