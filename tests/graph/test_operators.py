"""The operator table, against MXNet's registry and against what the operators compute."""

import json
import re

import mxnet as mx
import numpy as np
import pytest
from models import close, needs
from operator_examples import NOT_RUN, example_of

from mxfix.graph.builder import Term, Value, graph_from
from mxfix.graph.model import Graph
from mxfix.graph.op_info import Action, Role, Trait
from mxfix.graph.operators import ALIASES, GATES, OPERATORS, SETTINGS, WITHOUT_EFFECT, gate_count, info_of
from mxfix.graph.symbols import graph_of, symbol_of
from mxfix.host.registry import registered

NUMPY_NAMES = {"add": "add", "sub": "subtract", "mul": "multiply", "div": "divide", "lesser": "less"}


def example(op, **changed):
    """The operator's symbol, and values for its inputs."""
    attrs, shapes = example_of(op)
    variables = [Value(Term("null", f"x{slot}")) for slot in range(len(shapes))]
    term = Term(op, "op", variables, **{**attrs, **changed})
    symbol = symbol_of(graph_from([Value(term)], graph_of(mx.sym.var("x")).attrs))
    given = {f"x{slot}": shape for slot, shape in enumerate(shapes) if shape}
    arguments, _, auxiliary = symbol.infer_shape(**given)
    named = dict(zip(symbol.list_arguments() + symbol.list_auxiliary_states(), arguments + auxiliary))
    random = np.random.RandomState(0)
    is_whole = [role in (Role.INDEX, Role.LABEL, Role.LENGTHS) for role in term.roles]
    values = [
        np.ones(named[f"x{at}"]) if is_whole[at] else random.uniform(0.1, 0.9, named[f"x{at}"])
        for at in range(len(shapes))
    ]
    return term, symbol, [each + (op == "arccosh") for each in values]


def run(op, symbol, values):
    types = ["int32" if (op, slot) == ("batch_take", 1) else "float32" for slot in range(len(values))]
    arrays = {f"x{slot}": mx.nd.array(each, dtype=types[slot]) for slot, each in enumerate(values)}
    return symbol.bind(mx.cpu(), arrays, aux_states=arrays, grad_req="null").forward()[0].asnumpy()


@needs(1, 9)
@pytest.mark.parametrize("op", sorted(set(OPERATORS) - {"WarpCTC"}))
def test_a_row_names_only_what_mxnet_has(op):
    info, (real, arguments) = OPERATORS[op], registered(op)
    assert OPERATORS[real] == info
    named = [*info.axes, *info.sizes, *info.defaults, *info.honours, *(name for name, _ in info.optional.values())]
    assert set(filter(None, [*named, info.scalar and "scalar"])) <= set(arguments)
    for name, default in {**info.axes, **info.defaults}.items():
        stated = re.search(r"default='?([^']*)", arguments[name])
        expected = None if not stated or stated[1] in ("None", "[]") else pytest.approx(float(stated[1]))
        assert (default if default is None else float(json.loads(str(default).lower()))) == expected, name
    inputs = [name for name, kind in arguments.items() if kind.startswith(("NDArray", "Symbol"))]
    assert len([role for role in info.inputs if role is not Role.STATISTIC]) <= len(inputs)
    assert (Trait.VARIADIC in info.traits) <= any(kind.endswith("[]") for kind in arguments.values())


@pytest.mark.parametrize(("alias", "name"), sorted(ALIASES.items()))
def test_an_alias_is_the_same_operator_and_is_read_as_that(alias, name):
    assert name in OPERATORS and alias not in OPERATORS
    assert registered(alias) == registered(name) or (registered(alias) is None and mx.__version__ < "1.9")
    document = {"nodes": [{"op": alias, "name": "op", "inputs": []}], "heads": [[0, 0]]}
    assert Graph.from_document(document).nodes[0].op == name


@needs(1, 9)
def test_settings_gates_and_samplers_are_mxnets():
    names = mx.operator.get_all_registered_operators()
    hints = {"lr_mult", "wd_mult", "ctx_group", "mirror_stage", "force_mirroring"}
    assert (SETTINGS | WITHOUT_EFFECT) - hints <= {argument for name in names for argument in registered(name)[1]}
    for mode in GATES:
        symbol = mx.sym.RNN(mx.sym.var("x"), mode=mode, state_size=1, num_layers=1)
        assert symbol.infer_shape(x=(1, 1, 1))[0][1] == (4 * gate_count(mode),)
    samplers = [registered(name)[0] for name in names if name.startswith(("random_", "sample_")) and "pdf" not in name]
    assert len(samplers) > 10 and all(Trait.RANDOM in info_of(name).traits for name in samplers)
    assert not info_of("UpSampling").traits & {Trait.RANDOM} and info_of("Correlation") == info_of("no such")


def moved_by(values, slot, index):
    changed = [each.copy() for each in values]
    changed[slot][index] += 0.05
    return changed


@needs(1, 9)
@pytest.mark.parametrize("op", sorted(set(OPERATORS) - set(NOT_RUN)))
def test_an_operator_does_what_its_row_says(op):
    term, symbol, values = example(op)
    info, result = term.info, run(op, symbol, values)
    assert len(symbol.list_auxiliary_states()) == len(term.slots(Role.STATISTIC)) or op == "IdentityAttachKLSparseReg"
    assert (not np.array_equal(result, run(op, symbol, values))) == (term.has(Trait.RANDOM) and op != "Dropout")
    if term.has(Trait.RANDOM) or not values:
        return
    for slot in term.slots(Role.SHAPE) + (term.slots(Role.LABEL) if info.is_predicting_loss else []):
        close(run(op, symbol, [each * (at != slot) for at, each in enumerate(values)]), result)
    if info.keeps_values:
        given = np.concatenate([each.ravel() for each in values]).astype("float32")
        assert set(result.astype("float32").ravel()) <= set(given)
    if info.action in (Action.COPY, Action.RESHAPE):
        close(result.ravel(), values[0].ravel())
    differs = run(op, symbol, moved_by(values, 0, (0,) * values[0].ndim)) != result
    if info.action in (Action.ELEMENTWISE, Action.BROADCAST):
        assert result.shape == values[0].shape and not differs.ravel()[1:].any()
    if term.has(Trait.BATCH_FIRST):
        assert not differs[1:].any()
    if info.action in (Action.REDUCE, Action.NORMALISE, Action.SORT) and info.axes:
        along = np.moveaxis(differs, term.axis, 0) if differs.ndim == values[0].ndim else differs[None]
        assert not along.reshape(len(along), -1)[:, 1:].any()
    if info.arithmetic:
        name = NUMPY_NAMES.get(info.arithmetic, info.arithmetic.replace("lesser", "less"))
        operands = {"": values, "right": [*values, 0.5], "left": [0.5, *values]}[info.scalar]
        close(result, getattr(np, name)(*operands).astype(float))
    if info.predicts:
        close(result, getattr(mx.nd, info.predicts.replace("_copy", "identity"))(mx.nd.array(values[0])).asnumpy())
