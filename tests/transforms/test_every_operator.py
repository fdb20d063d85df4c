"""Writes the length into each number of each operator in the table. Another length is then right or refused."""

import math
import os
import random
from collections import Counter

import mxnet as mx
import numpy as np
import pytest
from composed import fc
from models import close, needs
from operator_examples import NOT_RUN, example_of

import mxfix
from mxfix.graph.analysis import Analysis
from mxfix.graph.builder import Term, Value, graph_from
from mxfix.graph.errors import InferenceError
from mxfix.graph.op_info import Action, Trait
from mxfix.graph.operators import OPERATORS, SETTINGS
from mxfix.graph.symbols import graph_of, symbol_of
from mxfix.host.registry import registered

S = mx.sym
OLD, NEW, WIDTH = 20, 27, 6
MOST_TRIALS = None if os.environ.get("MXFIX_PROFILE") == "long" else 2  # for each attribute
# Each takes and gives (rows, length, width).
FRONTS = {
    "cells": lambda x, t: mx.rnn.RNNCell(WIDTH, prefix="cell_").unroll(t, x, merge_outputs=True)[0],
    "RNN": lambda x, t: mx.rnn.FusedRNNCell(WIDTH, mode="gru", prefix="gru_").unroll(t, x, merge_outputs=True)[0],
    "convolution": lambda x, t: S.Convolution(
        x.swapaxes(1, 2), kernel=(3,), pad=(1,), num_filter=WIDTH, name="front"
    ).swapaxes(1, 2),
}
COUNTS = {"T": lambda t: t, "T - 1": lambda t: t - 1, "T // 2": lambda t: t // 2, "T - 14": lambda t: t - 14}
COUNTS.update({"T + 3": lambda t: t + 3, "T // 4": lambda t: t // 4})
ON_A_STEP = {"T": float, "1 / T": lambda t: 1 / t, "root": math.sqrt, "1 / (T - 1)": lambda t: 1 / (t - 1)}
ON_A_SUM = {"T / 25": lambda t: t / 25, "T + 5": lambda t: t + 5.0, "log": math.log}
IN_PLACE = (Action.SLIDE, Action.PAD, Action.SLICE, Action.SORT, Action.SPLIT)
ALONG_TIME = {"pad_width": [4, 5], "begin": [None, 1], "end": [None, 1], "step": [1]}
# Other attributes that have to differ from the example for this one to take such values.
BESIDE = {
    "slice_axis begin": {"end": None},
    "slice begin": {"end": (None, None)},
    "slice step": {"begin": (None, None), "end": (None, None)},
    "broadcast_to shape": {"shape": (0, 0, 0)},
    "topk k": {"axis": 1},
    "_arange start": {"stop": 60},
    "Pooling pad": {"kernel": (15, 1), "pad": (0, 0)},
    "Pooling_v1 pad": {"kernel": (15, 1), "pad": (0, 0)},
    "_contrib_BilinearResize2D scale_height": {"scale_width": 1},
    "_contrib_BilinearResize2D scale_width": {"scale_height": 1},
    "_contrib_MultiBoxPrior steps": {"steps": (1, 1)},
}


def numbers_of(op):
    """The attributes that hold a size or a scalar."""
    info, arguments = OPERATORS[op], registered(op)[1]
    scalars = [] if Trait.ONLY_SETTINGS in info.traits else [n for n in arguments if n not in {*SETTINGS, *info.axes}]
    is_numeric = ("float", "double", "int,", "int or", "long")
    return [
        name for name in arguments if name in info.sizes or (name in scalars and arguments[name].startswith(is_numeric))
    ]


def laid_out(steps, shape, how):
    """The steps with as many axes as the example has. An axis of 1 in the example has size 1 here too."""
    if how == "sum":
        steps = S.sum(steps, axis=1, keepdims=True)
    elif how == "last" or 1 in shape:
        steps = S.slice_axis(steps, axis=1, begin=-1, end=None)
    by_rank = {
        1: lambda: S.mean(steps, axis=(0, 2)),
        2: lambda: S.mean(steps, axis=2),
        3: lambda: steps,
        4: lambda: S.transpose(steps.reshape((0, 0, 2, -1)), (0, 2, 1, 3)),
    }
    return by_rank[len(shape)]()


def network(op, attrs, front, how, length):
    with mx.name.NameManager():
        steps = S.sigmoid(FRONTS[front](fc(S.var("data"), "in", WIDTH, flatten=False), length))
        shapes = example_of(op)[1]
        slots = [Value(Term("null", f"slot{at}")) for at in range(len(shapes))]
        result = symbol_of(graph_from([Value(Term(op, "tested", slots, **attrs))], graph_of(steps).attrs))
        if not shapes:
            return S.broadcast_add(result, S.sum(steps) if how == "sum" else S.mean(steps))
        same = {f"slot{at}": laid_out(steps, shapes[0], how) for at, each in enumerate(shapes) if each == shapes[0]}
        summaries = {f"slot{at}": S.mean(steps, axis=1) for at, each in enumerate(shapes) if each == (2, WIDTH)}
        return result(**{**same, **summaries})


def variants(op, name):
    """Each way to write the length into the attribute: a name for it, the layout, and the attributes for a length."""
    attrs, kind = {**example_of(op)[0], **BESIDE.get(f"{op} {name}", {})}, registered(op)[1][name]
    usual = attrs.get(name, (1, 1) if kind.startswith("Shape") else 1)
    is_scalar = kind.startswith(("float", "double")) and name not in OPERATORS[op].sizes
    ways = [("steps", ON_A_STEP), ("sum", ON_A_SUM)] if is_scalar else [("steps", COUNTS), ("last", COUNTS)]
    if name.startswith("scale_") or name == "steps":
        ways = [("steps", {"T / 2": lambda t: t / 2, "2 / T": lambda t: 2 / t})]
    elif OPERATORS[op].reads_only_shapes:
        ways = [("steps", functions) for _, functions in ways]
    for how, functions in ways:
        for word, function in functions.items():
            for at in range(len(usual) or 1) if isinstance(usual, tuple) else [None]:
                # Across one step's values, a count is in doubt only if it is the length or a neighbour.
                is_along_time = how == "steps" and at in ALONG_TIME.get(name, [None, 0])
                makes_no_axis = not is_scalar and (OPERATORS[op].action in IN_PLACE or name == "offset")
                if makes_no_axis and not is_along_time and word not in ("T", "T - 1"):
                    continue

                def written(t, function=function, at=at):
                    return {**attrs, name: function(t) if at is None else (*usual[:at], function(t), *usual[at + 1 :])}

                yield f"{word} at {at}", how, written


def computed(symbol, length, weights=None):
    """The weights, an input, and stock's outputs. None if this is no valid network, or not one for those weights."""
    try:
        shapes = Analysis(symbol).exact_shapes({"data": (2, length, 3)}).named
    except InferenceError:
        return None
    random_state = np.random.RandomState(0)
    arrays = {name: mx.nd.array(random_state.uniform(0.05, 0.3, shapes[name])) for name in sorted(shapes)}
    data = mx.nd.array(random_state.uniform(-9, 9, arrays.pop("data").shape))
    if len(shapes) < len(symbol.list_inputs()) or (weights and any(weights[n].shape != shapes[n] for n in arrays)):
        return None
    given = {**(weights or arrays), "data": data}
    try:
        with mxfix.disabled():
            outputs = symbol.bind(mx.cpu(), given, aux_states=given, grad_req="null").forward()
            return weights or arrays, data, [each.asnumpy() for each in outputs]
    except mx.base.MXNetError:
        return None


def trial(op, front, how, written):
    try:
        old, new = (network(op, written(length), front, how, length) for length in (OLD, NEW))
    except mx.base.MXNetError:
        return "invalid"
    trained = computed(old, OLD)
    asked = trained and computed(new, NEW, trained[0])
    if not asked:
        return "invalid"
    try:
        found = mxfix.Predictor(old, trained[0], trained_on={"data": (2, OLD, 3)})(asked[1])
    except mxfix.ShapeError:
        return "refused"
    for one, other in zip(found if isinstance(found, list) else [found], asked[2]):
        assert one.shape == other.shape
        if Trait.RANDOM not in OPERATORS[op].traits:
            close(np.nan_to_num(one), np.nan_to_num(other))
    return "right"


# A predictor cuts losses off, and Convolution_v1 ends the process on a window that is too wide.
RUN = sorted(
    op for op, info in OPERATORS.items() if op not in (*NOT_RUN, "Convolution_v1") and info.action is not Action.LOSS
)
# These attributes cannot follow a length on their own, or not with MKLDNN.
PINNED = {"Convolution kernel", "Deconvolution kernel", "Deconvolution adj", "Deconvolution target_shape"}
PINNED |= {f"_contrib_DeformableConvolution {name}" for name in ("stride", "pad")}
PINNED |= {"scatter_nd shape", "amp_multicast num_outputs", "_np_max initial", "_np_sum initial", "_npi_mean initial"}


@needs(1, 9)
@pytest.mark.filterwarnings("ignore:NTC layout")
@pytest.mark.parametrize("op", RUN)
def test_a_number_that_follows_the_length_is_right_or_refused(op):
    for name in numbers_of(op):
        cases = [(front, *variant) for variant in variants(op, name) for front in FRONTS]
        random.Random(f"{op} {name}").shuffle(cases)
        outcomes = Counter()
        for front, word, how, written in cases:
            print(name, word, how, front)
            outcomes[trial(op, front, how, written)] += 1
            if outcomes["right"] + outcomes["refused"] == MOST_TRIALS:
                break
        assert outcomes["right"] + outcomes["refused"] or f"{op} {name}" in PINNED, f"no valid network sets {name}"
