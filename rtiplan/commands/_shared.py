"""What the subcommands share: their common options, and errors without a traceback."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from estimation.errors import RtiplanError

INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
out_option = click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="Folder for the output files.",
)
seed_option = click.option(
    "--seed", default=0, type=click.IntRange(0), help="Random seed (default 0)."
)


def one_or_by_label(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> float | dict[str, float]:
    """Read one number, or several as LABEL=NUMBER."""
    kind: click.ParamType = click.IntRange(0) if option.name == "seats" else click.FLOAT
    pairs = [text.rpartition("=") for text in texts]
    values = {label.strip(): kind.convert(number, option, context) for label, _, number in pairs}
    if len(values) < len(pairs) or ("" in values and len(values) > 1):
        raise click.BadParameter("give one number for all, or LABEL=NUMBER once for each.")
    if not all(map(math.isfinite, values.values())):
        raise click.BadParameter("give a finite number.")
    return values.get("", values)


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (RtiplanError, OSError) as error:
        raise click.ClickException(str(error)) from None
