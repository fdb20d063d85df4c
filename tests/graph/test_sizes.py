"""Dim and LengthRule. The oracle is NumPy."""

import math

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import close

from mxfix.graph.builder import Term, Value, graph_from
from mxfix.graph.length_rule import length_behind, rules_through
from mxfix.graph.sizes import Dim, Factor, ShapeChange, regrouped, regrouping
from mxfix.graph.symbols import graph_of, symbol_of


@given(st.lists(st.integers(2, 4), min_size=1, max_size=4), st.data())
def test_a_regrouped_factor_lies_where_numpy_puts_it(fixed, data):
    at = data.draw(st.integers(0, len(fixed)))
    factors = [*(Factor(each, each) for each in fixed[:at]), Factor(5, 7), *(Factor(each, each) for each in fixed[at:])]
    cuts = [0, *sorted(data.draw(st.sets(st.integers(1, len(factors))))), len(factors)]
    old, new = (tuple(int(np.prod(side[a:b])) for a, b in zip(cuts, cuts[1:])) for side in zip(*factors))
    dims = [Dim.of([each]) for each in factors]
    found = regrouping(dims, ShapeChange(old, new))
    assert regrouped(dims, old) == new and not found.cuts
    parts = [factor for dim in found.dims for factor in dim]
    steps = np.indices([each.new for each in factors])[at].reshape([each.new for each in parts])
    assert (steps == np.indices(steps.shape)[parts.index(Factor(5, 7))]).all()


def test_a_reshape_may_not_cut_across_what_varies():
    assert regrouped([Dim.of([Factor(6, 9)]), Dim.of([Factor(4, 4)])], (8, 3)) is None


WRITTEN = [lambda t: t, lambda t: 3 / (t - 1), lambda t: (t + 2) ** -0.5, lambda t: t + 50, lambda t: 100 - t]


@pytest.mark.parametrize("function", [*WRITTEN, lambda t: 0.5, lambda t: t // 2, lambda t: 2 * t * t, math.log])
def test_a_rule_from_three_buckets_gives_a_fourth(function):
    rules = rules_through([(length, function(length)) for length in (10, 15, 20)])
    assert rules and [rule.at(33) for rule in rules] == [pytest.approx(function(33))] * len(rules)
    assert [rule.can_be_written for rule in rules].count(True) == (function in WRITTEN)
    for rule in filter(lambda each: each.can_be_written, rules):
        graph = graph_from([rule.written(Value(Term("null", "length")))], graph_of(mx.sym.var("x")).attrs)
        close(symbol_of(graph).eval(length=mx.nd.array([33]))[0].asnumpy(), [function(33)])


def test_numbers_that_follow_no_rule_get_none():
    assert rules_through([(length, ((5 + length) / 6) ** 0.6) for length in (10, 15, 20)]) == []
    assert [length_behind(each) for each in (20, 20**0.5, 2.5, 0.05)] == [20, 20, 0, 0]
