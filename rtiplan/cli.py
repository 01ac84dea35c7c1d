"""The `rtiplan` command. Each subcommand imports what it needs, so that `--help` is instant."""

from importlib import import_module
from pkgutil import iter_modules
from typing import Any

import click

from rtiplan import __version__, commands
from rtiplan.commands._shared import plain_errors


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        with plain_errors():
            return super().invoke(context)


@click.group(cls=_Commands)
@click.version_option(__version__, prog_name="rtiplan")
def main() -> None:
    """Find out whether Tier 2 works in your schools, and plan who gets the seats."""


for module in iter_modules(commands.__path__, "rtiplan.commands."):
    if not (name := module.name.rpartition(".")[2]).startswith("_"):
        main.add_command(import_module(module.name).command, name)
