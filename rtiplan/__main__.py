"""The `rtiplan` program, in a process of its own."""

import atexit
import gc

from rtiplan.cli import main


def run() -> None:
    # Searching the libraries' objects for garbage, as they load and again at exit, would take a
    # quarter of a small analysis.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    main(prog_name="rtiplan")


if __name__ == "__main__":
    run()
