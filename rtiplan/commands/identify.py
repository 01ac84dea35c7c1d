"""`rtiplan identify`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rtiplan.commands._shared import INPUT, show
from rtiplan.files import write_files

if TYPE_CHECKING:
    from rtiplan.causal.graph import CausalGraph
    from rtiplan.causal.verdict import Verdict
    from rtiplan.checks import Check

_EXAMPLES = """\b
Examples:
  rtiplan identify override --save override.png
  rtiplan identify score,rating,lottery --tests 5
  rtiplan identify model.dag --exposure Tutoring --outcome Reading
  rtiplan identify model.dag --data students.csv --cluster school
"""
_PICTURES, _TEXTS = (".png", ".svg", ".pdf"), (".dag", ".txt")


@click.command(epilog=_EXAMPLES)
@click.argument("subject")
@click.option("--tests", type=int, help="Tests in a policy's graph (default 3).")
@click.option("--exposure", multiple=True, help="Use in place of the marked ones, in time order.")
@click.option("--outcome", multiple=True, help="Use in place of the marked ones.")
@click.option(
    "--save",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save the graph as a picture (.png, .svg, .pdf) or as dagitty's text (.dag, .txt).",
)
@click.option(
    "--data", type=INPUT, help="Test the graph on this table, with a column for each observed node."
)
@click.option("--cluster", metavar="COLUMN", help="Its rows that share this value belong together.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(
    subject: str,
    tests: int | None,
    exposure: tuple[str, ...],
    outcome: tuple[str, ...],
    save: Path | None,
    data: Path | None,
    cluster: str | None,
    as_json: bool,
) -> None:
    """Say whether the effect of a tier policy, or one in your own graph, is identified.

    SUBJECT is a file of dagitty's model code, a list of what a policy reads, or a policy:

    \b
      random  cut-score  override  lowest-first  belief
      teacher-rating  mixed-schools  tiered-testing
    """
    from rtiplan.causal.diagram import GraphError
    from rtiplan.causal.graph import CausalGraph
    from rtiplan.causal.policy import POLICIES
    from rtiplan.causal.verdict import assess, identify
    from rtiplan.estimation.reading.text import read_text

    if save and save.suffix.lower() not in _PICTURES + _TEXTS:
        raise click.UsageError(f"--save takes a name ending in {', '.join(_PICTURES + _TEXTS)}.")
    file = Path(subject)
    name = ",".join("-".join(part.replace("_", " ").split()) for part in subject.lower().split(","))
    is_file = subject not in POLICIES and bool(file.is_file() or file.suffix or file.parent.name)
    if is_file and tests is not None:
        raise click.UsageError("--tests is for a policy, not a file.")
    if not is_file and (exposure or outcome):
        raise click.UsageError("--exposure and --outcome are for a file, not a policy.")
    if cluster and not data:
        raise click.UsageError("--cluster names a column of --data.")
    tested = verdict = None
    try:
        if is_file:
            graph = CausalGraph.from_dagitty(read_text(file, megabytes=10))
            if (exposure or graph.exposures) and (outcome or graph.outcomes):
                verdict = assess(graph, list(exposure) or None, list(outcome) or None)
            elif exposure or outcome or not data:
                raise GraphError(
                    "Mark an exposure and an outcome, or give --exposure and --outcome."
                )
        else:
            policy = name.split(",") if "," in name else name
            verdict = identify(policy, tests=3 if tests is None else tests)
        graph = verdict.graph if verdict is not None and verdict.graph else graph
        if data:
            from rtiplan.auditing.local_tests import local_tests

            tested = local_tests(graph, data, cluster)
        if save:
            write_files(
                save.parent, {save.name: _rendered(graph, verdict, save)}, [file, data or file]
            )
    except GraphError as error:
        raise click.ClickException(f"{subject}: " * is_file + str(error)) from None
    if as_json:
        found = {} if verdict is None else _plain(verdict)
        click.echo(json.dumps(found | {"local_tests": tested and _plain_tests(tested)}, indent=2))
        return
    if verdict is not None:
        click.echo(verdict)
    if tested:
        show(tested.summary)
        if len(tested.table):
            table = tested.table.sort_values("p_value")
            click.echo("\n" + table.to_string(index=False, float_format="{:.3g}".format))


def _rendered(graph: "CausalGraph", verdict: "Verdict | None", target: Path) -> str | bytes:
    if target.suffix.lower() in _TEXTS:
        return graph.to_dagitty()
    from rtiplan.figures import picture

    return picture(
        graph.draw() if verdict is None else graph.draw(verdict.open_path),
        target.suffix[1:].lower(),
    )


def _plain(verdict: "Verdict") -> dict[str, Any]:
    graph, backdoor = verdict.graph, verdict.backdoor
    assert graph and backdoor is not None
    witness, hedge = backdoor.witness, verdict.hedge
    steps = zip(backdoor.actions, backdoor.covariates, strict=False)
    return {
        "identified": verdict.identified,
        "summary": verdict.summary,
        "explanation": verdict.explanation,
        "backdoor": {
            "closed": backdoor.identified,
            "reason": backdoor.reason,
            "covariates": {action: graph.ordered(added) for action, added in steps},
            "open_path": backdoor.open_path,
            "edge": witness.edge if witness else None,
            "record": list(map(str, graph.ordered(witness.record))) if witness else [],
        },
        "overlap": verdict.overlap,
        "routes": verdict.routes,
        "formula": verdict.formula and str(verdict.formula),
        "hedge": hedge and {part: graph.ordered(nodes) for part, nodes in vars(hedge).items()},
    }


def _plain_tests(tested: "Check") -> dict[str, Any]:
    rows = tested.table.astype(object).where(tested.table.notna(), None).to_dict("records")
    return {"status": tested.status, "summary": tested.summary, "tests": rows}
