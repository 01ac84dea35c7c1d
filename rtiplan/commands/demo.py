"""`rtiplan demo`."""

from pathlib import Path

import click

from rtiplan.commands._shared import out_option, plain_errors, seed_option
from rtiplan.commands.analyze import finish


@click.command(epilog="Example: rtiplan demo --out demo")
@out_option
@seed_option
def command(out: Path, seed: int) -> None:
    """Analyse a simulated district, whose true effect is known.

    Its scores are saved as demo_scores.csv, an example of what `analyze` reads.
    """
    from rtiplan.demo import analyze_district, simulate_district

    with plain_errors():
        click.echo("Simulating a district and fitting the model...", err=True)
        scores = simulate_district(seed)
        finish(analyze_district(scores, seed), out)
        scores.to_csv(out / "demo_scores.csv", index=False)
