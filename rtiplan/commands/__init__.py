"""One module for each subcommand, which it names `command`. Shared parts start with `_`."""
