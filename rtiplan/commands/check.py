"""`rtiplan check`."""

from pathlib import Path
from typing import Any

import click

import rtiplan
from rtiplan.commands._reading import reading_options
from rtiplan.commands._settings import settings_option
from rtiplan.commands._shared import FOLDER
from rtiplan.files import check_targets, csv_text, write_files


@click.command(
    epilog="""\b
Examples:
  rtiplan check scores.csv
  rtiplan check fall.xlsx winter.xlsx --measure Composite --interventions groups.xlsx
  rtiplan check district.csv --layout district.toml --out checked"""
)
@reading_options
@click.option(
    "--out",
    type=FOLDER,
    help="Folder for rows.csv (every row's fate), counts.csv, and records.csv (the tests as read).",
)
@click.option("--all", "show_all", is_flag=True, help="List every row that is not plainly used.")
@settings_option
def command(out: Path | None, show_all: bool, settings: Path | None, **reading: Any) -> None:
    """Show what becomes of every row, without fitting anything.

    SCORES are CSV or Excel files: exports from mCLASS, FastBridge, NWEA MAP, Star or i-Ready, or
    files with student, score, and date or time. A row is used, or is a duplicate, a retest,
    unmatched, implausible, excluded, without a score, of another measure, or blank.
    """
    from rtiplan.reporting.checking import FILES, describe, tables

    records = rtiplan.read_records(**reading)
    inputs = records.paths
    if out:
        check_targets(out, FILES, inputs)
    click.echo(describe(records, show_all))
    if out:
        write_files(out, dict(zip(FILES, map(csv_text, tables(records)), strict=True)), inputs)
        click.echo(f"\nWrote {', '.join(FILES)} in {out}.")
