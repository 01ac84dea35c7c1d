"""The ID algorithm, against effects that are computed under `do` from known mechanisms."""

import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import rtiplan as rp
from rtiplan.causal.id_algorithm import identify_effect

NAPKIN = "dag { W -> Z -> X -> Y  W <-> X  W <-> Y  X [exposure] Y [outcome] }"


def random_question(rng):
    """Return a graph with latent nodes anywhere in it, whose names are in no causal order."""
    size = rng.integers(4, 8)
    names = rng.permutation(list("ABCDEFG"[:size])).tolist()
    pairs = list(itertools.combinations(names, 2))
    chain = set(itertools.pairwise(names))  # long chains make the hard cases
    edges = [pair for pair in pairs if rng.random() < (0.8 if pair in chain else 0.2)]
    apart = [pair for pair in pairs if pair not in edges or rng.random() < 0.2]
    bidirected = [apart[i] for i in rng.permutation(len(apart))[: rng.integers(1, 6)]]
    others = rng.permutation(names[:-1]).tolist()
    exposures = [others.pop() for _ in range(rng.integers(1, 3))]
    outcomes = [names[-1], *(others.pop() for _ in range(rng.random() < 0.3))]
    latent = [node for node in others if rng.random() < 0.15]
    return rp.CausalGraph(
        edges, bidirected, latent, sorted(names), exposures=exposures, outcomes=outcomes
    )


def like_a_napkin(rng):
    """Return a chain whose ends are confounded with its start, which often takes a ratio."""
    names = list("ABCDEF"[: rng.integers(4, 7)])
    skips = [(a, b) for place, a in enumerate(names) for b in names[place + 2 :]]
    bidirected = [pair for pair in skips if rng.random() < (0.7 if "A" in pair else 0.15)]
    edges = [*itertools.pairwise(names), *(pair for pair in skips if rng.random() < 0.1)]
    return rp.CausalGraph(edges, bidirected, exposures=rng.choice(names[2:-1]), outcomes=names[-1])


def random_mechanisms(graph, rng):
    """Return every state of all nodes, hidden causes too, and each node's chance in each state."""
    nodes = list(graph.dag)
    states = np.indices([2] * len(nodes)).reshape(len(nodes), -1)
    value, chances = dict(zip(nodes, states, strict=True)), {}
    for node in nodes:
        parents = list(graph.dag.pred[node])
        one = rng.uniform(0.05, 0.95, [2] * len(parents))[tuple(value[each] for each in parents)]
        chances[node] = np.where(value[node], one, 1 - one)
    return value, chances


def under_do(graph, value, chances):
    """Return the outcomes' distribution by the truncated factorisation."""
    weight = np.prod([chances[node] for node in chances if node not in graph.exposures], axis=0)
    asked = [*graph.ordered(graph.exposures), *graph.ordered(graph.outcomes)]
    cell = np.ravel_multi_index([value[node] for node in asked], [2] * len(asked))
    return np.bincount(cell, weight).reshape(2 ** len(graph.exposures), -1)


def projection(graph):
    """Return the directed and the bidirected edges among the observed nodes."""
    hidden = set(graph.dag) - graph.observed
    directed, bidirected = nx.DiGraph(), nx.Graph()
    for each in (directed, bidirected):
        each.add_nodes_from(graph.observed)
    for node in graph.dag:
        onward = nx.DiGraph([(a, b) for a, b in graph.dag.edges if a in hidden or a == node])
        reached = nx.descendants(onward, node) - hidden if node in onward else set()
        if node in hidden:
            bidirected.add_edges_from(itertools.combinations(reached, 2))
        else:
            directed.add_edges_from((node, end) for end in reached)
    return directed, bidirected


def check_hedge(graph, hedge):
    """Hold a hedge to Shpitser and Pearl's definition, by which it proves the no."""
    directed, bidirected = projection(graph)
    assert hedge.roots <= hedge.subforest < hedge.forest
    assert hedge.forest & set(graph.exposures)
    assert not hedge.subforest & set(graph.exposures)
    for nodes in (hedge.forest, hedge.subforest):
        assert nx.is_connected(bidirected.subgraph(nodes))
        inside = directed.subgraph(nodes)
        assert hedge.roots.union(*(nx.ancestors(inside, root) for root in hedge.roots)) == nodes
    free = directed.subgraph(graph.observed - set(graph.exposures))
    assert hedge.roots <= set(graph.outcomes).union(
        *(nx.ancestors(free, y) for y in graph.outcomes)
    )


def test_every_formula_is_the_effect_under_do_and_every_no_has_a_hedge():
    rng, counts = np.random.default_rng(0), {"hedge": 0, "formula alone": 0, "ratio": 0}
    for make in [random_question] * 250 + [like_a_napkin] * 100:
        graph = make(rng)
        verdict = rp.assess(graph)
        if not verdict:
            check_hedge(graph, verdict.hedge)
            assert not verdict.backdoor and not rp.front_door(graph)
            record = verdict.effect.witness.record
            named = {node: str(node) for node in graph.dag}
            hidden = [named[node] for node in set(graph.dag) - graph.observed - record]
            spelt_out = rp.CausalGraph(
                nx.relabel_nodes(graph.dag, named).edges, latent=hidden, nodes=named.values()
            )
            assert identify_effect(spelt_out, graph.exposures, graph.outcomes)
            counts["hedge"] += 1
            continue
        value, chances = random_mechanisms(graph, rng)
        table = pd.DataFrame({node: value[node] for node in graph.observed})
        found = verdict.formula.evaluate(table, np.prod(list(chances.values()), axis=0))
        np.testing.assert_allclose(found, under_do(graph, value, chances), atol=1e-12)
        counts["formula alone"] += "formula" in verdict.routes
        counts["ratio"] += "/" in str(verdict.formula)
    assert min(counts.values()) >= 10, counts


@pytest.mark.parametrize(
    ("text", "formula"),
    [
        ("Z -> X -> Y Z -> Y", "sum_{Z} [P(Z) P(Y | Z, X)]"),
        ("X -> M -> Y X <-> Y", "sum_{M} [P(M | X) sum_{X'} [P(X') P(Y | X', M)]]"),
        ("A -> Z -> X -> Y Z -> Y B -> Y", "sum_{Z} [P(Z) P(Y | Z, X)]"),
        ("Y -> X", "P(Y)"),
        (
            "W -> Z -> X -> Y W <-> X W <-> Y",
            "sum_{W} [P(W) P(X | W, Z) P(Y | W, Z, X)] / sum_{W} [P(W) P(X | W, Z)], "
            "at any value of Z",
        ),
    ],
)
def test_the_textbook_graphs_get_the_textbook_formulas(text, formula):
    verdict = rp.assess(rp.CausalGraph.from_dagitty(f"dag {{ {text} }}"), "X", "Y")
    assert str(verdict.formula) == f"P(Y | do(X)) = {formula}"
    assert formula in str(verdict)


def test_the_napkin_is_identified_though_no_backdoor_closes():
    graph = rp.CausalGraph.from_dagitty(NAPKIN)
    assert rp.assess(graph).summary == "The effect of X on Y is identified."
    assert not rp.identify(graph)
    assert "identified in another way" in rp.identify(graph).reason


def test_an_instrument_leaves_a_hedge():
    verdict = rp.assess(rp.CausalGraph([("Z", "X"), ("X", "Y")], [("X", "Y")]), "X", "Y")
    assert (verdict.hedge.forest, verdict.hedge.subforest) == ({"X", "Y"}, {"Y"})
    assert verdict.formula is None
    assert verdict.effect.witness.text == "X <-> Y"
    assert "instrument" in verdict.routes


def test_a_formula_gives_no_number_where_the_table_has_no_overlap():
    formula = identify_effect(
        rp.CausalGraph([("Z", "X"), ("Z", "Y"), ("X", "Y")]), "X", "Y"
    ).formula
    table = pd.DataFrame({"Z": list("aaabb"), "X": [0, 0, 1, 0, 0], "Y": [0, 1, 1, 1, 1]})
    found = formula.evaluate(table)
    assert found.loc[0].tolist() == pytest.approx([0.3, 0.7])
    assert found.loc[1].isna().all()
    for bad, message in ((table[["X", "Y"]], "no column for Z"), (table.shift(), "are missing")):
        with pytest.raises(rp.GraphError, match=message):
            formula.evaluate(bad)
    weighted = formula.evaluate(table.assign(w=[3, 1, 1, 0, 5]), "w")
    assert weighted.loc[0].tolist() == pytest.approx([0.375, 0.625])
    for arguments, message in (
        ((table, "w"), "no column 'w'"),
        ((table, "Z"), "a number for each row"),
        (("table.csv",), "must be a DataFrame"),
        ((table.assign(Z=[0.1, 0.2, 0.3, 0.4, 0.5]),), "Z has 5 values"),
    ):
        with pytest.raises(rp.GraphError, match=message):
            formula.evaluate(*arguments)
