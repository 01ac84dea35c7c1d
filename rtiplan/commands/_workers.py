"""The option that says where a command's tasks run."""

import click


def _count_or_address(_: click.Context, __: click.Parameter, text: str | None) -> int | str | None:
    return text if text is None or "://" in text else click.IntRange(1)(text)


workers_option = click.option(
    "--workers",
    callback=_count_or_address,
    metavar="N",
    help="Processes to use (default: every core). Or a Dask scheduler, as tcp://HOST:PORT.",
)
