"""Parsing a graph, building on it, and loading it again."""

import json

import mxnet as mx
import numpy as np
import pytest
from models import close, draw, needs

from mxfix import Predictor
from mxfix.graph.builder import Term, make, rebuilt
from mxfix.graph.model import Graph
from mxfix.graph.symbols import graph_of, symbol_of

S = mx.sym


def result(symbol, x):
    return symbol.eval(data=mx.nd.array(x))[0].asnumpy()


@pytest.mark.parametrize("name", ["entrée", "文", 'a "b" \\u0041', "bell\a\b", "two\nlines"])
def test_any_name_survives(name):
    symbol = S.tanh(S.var(name), name=name + "!")
    again = symbol_of(graph_of(symbol))
    assert (again.list_arguments(), again.list_outputs()) == ([name], [name + "!_output"])
    close(Predictor(symbol, {})([[1.0]]), np.tanh([[1.0]]))


@pytest.mark.parametrize("key", ["attr", "param"])
def test_attributes_are_read_under_their_old_keys(key):
    text = S.sum(S.var("data"), axis=1).tojson().replace('"attrs": {"axis"', f'"{key}": {{"axis"')
    assert key in json.loads(text)["nodes"][1]
    assert Graph.from_json(text).nodes[1].attrs == {"axis": "1"}


def test_a_replaced_node_is_replaced_for_every_reader_and_the_old_graph_is_kept():
    doubled, x = S.var("data") * 2, draw(2, 3)
    graph = graph_of(doubled + S.tanh(doubled))
    tripled = rebuilt(graph, {1: Term.like(graph.nodes[1], scalar=3)})
    close(result(symbol_of(tripled), x), 3 * x + np.tanh(3 * x))
    close(result(symbol_of(graph), x), 2 * x + np.tanh(2 * x))
    close(result(symbol_of(rebuilt(graph, {1: 0})), x), x + np.tanh(x))


def test_new_nodes_get_names_of_their_own_and_unread_ones_are_dropped():
    graph = graph_of(S.exp(S.tanh(S.var("data"), name="mxfix_abs")))
    built = rebuilt(graph, {}, [make("abs", make("abs", (1, 0)))])
    assert [node.name for node in built.nodes] == ["data", "mxfix_abs", "mxfix_abs_1", "mxfix_abs_2"]


@needs(1, 3)
def test_a_body_is_a_graph_too():
    data, x = S.var("data"), draw(4, 3)
    graph = graph_of(S.contrib.foreach(lambda row, _: (row * 2, []), data, [])[0])
    assert [node.op for node in graph.nodes[1].subgraphs[0].nodes] == ["null", "_mul_scalar"]
    close(result(symbol_of(graph), x), 2 * x)
