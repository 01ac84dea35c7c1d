"""Time the graph criteria beside DoWhy, pgmpy and networkx, and time the audit and the command.

    python benchmarks/speed_causal.py

It needs DoWhy. Each library starts from its own graph object, built beforehand.
"""

from multiprocessing import Pool
from multiprocessing import TimeoutError as PoolTimeout

import networkx as nx
import numpy as np
import pandas as pd
from dowhy.causal_identifier.auto_identifier import identify_generalized_adjustment_set
from pgmpy.identification import Adjustment
from timing import afresh, best, command, district

import rtiplan as rp

PATIENCE = 15  # seconds for pgmpy


def ms(call, repeat=5):
    return 1e3 * best(call, repeat)


def with_pgmpy(tests, dose):
    policy = rp.unroll("cut-score", tests)
    question = {"exposures": dose, "outcomes": policy.outcome}
    dag = rp.CausalGraph(policy.graph.edges, latent=policy.graph.latent, **question).to_pgmpy()
    return ms(lambda: Adjustment(variant="minimal").identify(dag), repeat=1)


def one_dose(tests):
    policy, dose = rp.unroll("cut-score", tests), f"dose {tests // 2}"
    graph, outcome = policy.graph, policy.outcome
    question = graph.to_networkx(), [dose], [outcome], list(graph.observed)
    for found in identify_generalized_adjustment_set(*question):
        assert rp.is_adjustment_set(graph, dose, outcome, found.get_adjustment_variables())
    with Pool(1) as pool:
        try:
            pgmpy = f"{pool.apply_async(with_pgmpy, (tests, dose)).get(PATIENCE):.1f}"
        except PoolTimeout:
            pgmpy = f"over {PATIENCE * 1000}"

    def with_building():
        return rp.find_adjustment(rp.CausalGraph(graph.edges, latent=graph.latent), dose, outcome)

    print(
        f"one dose, {tests} tests: {ms(lambda: rp.find_adjustment(graph, dose, outcome)):.2f} ms "
        f"({ms(with_building):.2f} with building the graph); "
        f"DoWhy {ms(lambda: identify_generalized_adjustment_set(*question)):.2f}; pgmpy {pgmpy}"
    )


def with_networkx(dag, doses, outcome):
    """The cheapest fair check: one query a step, on a graph edited in place, with known sets."""
    causes = {dose: list(dag.in_edges(dose)) for dose in doses}
    for edges in causes.values():
        dag.remove_edges_from(edges)
    history = set()
    for dose in doses:
        effects = list(dag.out_edges(dose))
        dag.add_edges_from(causes[dose])
        dag.remove_edges_from(effects)
        history |= {cause for cause, _ in causes[dose]}
        assert nx.is_d_separator(dag, dose, outcome, history)
        dag.add_edges_from(effects)
        history.add(dose)


def whole_policy(name, tests, repeat=5):
    policy = rp.unroll(name, tests)
    assert policy.identify()
    dag = policy.graph.to_networkx()
    peer = ms(lambda: with_networkx(dag, policy.doses, policy.outcome), repeat)
    print(
        f"whole {name} policy, {tests} tests: {ms(policy.identify):.2f} ms "
        f"({ms(lambda: rp.identify(name, tests=tests)):.2f} with building the graph); "
        f"networkx {peer:.2f}"
    )


def other_features(tests):
    graph, small = rp.unroll("override", tests).graph, rp.unroll("override")
    question, text = (graph, f"dose {tests // 2}", f"score {tests}"), graph.to_dagitty()
    calls = {
        "the witness for a whole policy": lambda: rp.identify(graph),
        "optimal_adjustment": lambda: rp.optimal_adjustment(*question),
        "adjustment_sets, the first": lambda: next(rp.adjustment_sets(*question), None),
        "check_adjustment": lambda: rp.check_adjustment(*question, ["score 1"]),
        "check_separation": lambda: rp.check_separation(*question),
        "check_instrument": lambda: rp.check_instrument(graph, "score 1", *question[1:]),
        "identify_effect": lambda: rp.identify_effect(*question),
        "assess": lambda: rp.assess(*question),
        "instruments": lambda: rp.instruments(*question),
        "front_door": lambda: rp.front_door(*question),
        "implied_independences": lambda: list(rp.implied_independences(graph)),
        "from_dagitty": lambda: rp.CausalGraph.from_dagitty(text),
        "draw (3 tests)": small.graph.draw,
        "to_pgmpy (3 tests)": lambda: small.to_pgmpy(rp.GrowthModel()),
    }
    for name, call in calls.items():
        print(f"{name}: {ms(call, 2):.1f} ms")
    print(f"rtiplan identify: {1e3 * command('identify', 'override', repeat=3):.0f} ms")


def audit(students):
    records = rp.read_records(district(students))
    audited = afresh(rp.audit, records)
    alone, tested = ms(audited, 3), ms(lambda: audited().independences, 2)
    print(f"audit, {len(records):,} rows: {alone:.0f} ms; with independences {tested:.0f}")


def local_tests(rows):
    graph = rp.CausalGraph.from_dagitty("dag { A -> B -> C -> D -> F  A -> E -> D }")
    table, rng = {}, np.random.default_rng(0)
    for node in "ABCEDF":
        table[node] = rng.normal(size=rows) + sum(table[each] for each in graph.dag.pred[node])
    table = pd.DataFrame(table)
    print(f"local_tests, {rows:,} rows: {ms(lambda: rp.local_tests(graph, table), 2):.0f} ms")


if __name__ == "__main__":
    for tests in (10, 180):
        one_dose(tests)
        whole_policy("cut-score", tests)
    whole_policy("belief", 180, repeat=1)
    other_features(180)
    for students in (500, 10_000, 100_000):
        audit(students)
        local_tests(10 * students)
