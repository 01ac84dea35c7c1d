"""`rtiplan demo`."""

from pathlib import Path

import click

from rtiplan.commands import _settings
from rtiplan.commands._shared import out_option, say, seed_option
from rtiplan.commands.analyze import show_findings
from rtiplan.files import csv_text, write_files

_SCORES = "demo_scores.csv"


@click.command(epilog="Example: rtiplan demo --out demo")
@out_option
@seed_option
def command(out: Path, seed: int) -> None:
    """Analyse a simulated district, whose true effect is known.

    Its scores are saved as demo_scores.csv, an example of what `analyze` reads.
    """
    from rtiplan.demo import BENCHMARK, SEATS, analyze_district, simulate_district
    from rtiplan.reporting.outputs import output_files

    say("Simulating a district and fitting the model...")
    scores = csv_text(simulate_district(seed))
    analysis = analyze_district(scores, _SCORES, seed)
    settings = {"scores": [_SCORES], "seats": SEATS, "benchmark": BENCHMARK, "seed": seed}
    repeat = {_SCORES: scores, _settings.NAME: _settings.toml_text(settings | {"out": "."})}
    write_files(out, output_files(analysis, progress=say) | repeat)
    show_findings(analysis, out)
