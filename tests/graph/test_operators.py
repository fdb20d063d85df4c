"""The operator table, against MXNet's registry and against what the operators compute."""

import ctypes
import functools
import json
import re

import mxnet as mx
import numpy as np
import pytest
from models import close, needs

from mxfix.graph.builder import Term, Value, graph_from
from mxfix.graph.model import Graph
from mxfix.graph.op_info import Action, Role, Trait
from mxfix.graph.operators import ALIASES, GATES, OPERATORS, SETTINGS, gate_count, info_of
from mxfix.graph.symbols import graph_of, symbol_of

X, IMAGE = (2, 3, 4), (2, 2, 4, 4)
WINDOW = {"kernel": (3, 3), "num_filter": 2}
# The attributes and input shapes with which each operator is run; None is a shape that MXNet infers. An operator
# that is not listed takes inputs of shape X and needs no attribute but `scalar`.
EXAMPLES = {
    "Activation": ({"act_type": "tanh"}, X),
    "clip": ({"a_min": 0.3, "a_max": 0.6}, X),
    "smooth_l1": ({"scalar": 1}, X),
    "Cast amp_cast": ({"dtype": "float32"}, X),
    "LeakyReLU": ({"act_type": "prelu"}, X, None),
    "add_n Concat stack": ({"num_args": 2}, X, X),
    "BatchNorm BatchNorm_v1 _contrib_BatchNormWithReLU": ({}, IMAGE, None, None, None, None),
    "_contrib_SyncBatchNorm": ({"key": "a"}, IMAGE, None, None, None, None),
    "LayerNorm InstanceNorm": ({}, X, None, None),
    "LRN": ({"nsize": 3}, IMAGE),
    "Embedding": ({"input_dim": 5, "output_dim": 2}, X, None),
    "one_hot": ({"depth": 5}, X),
    "Reshape": ({"shape": (4, -1)}, X),
    "expand_dims reverse": ({"axis": 1}, X),
    "squeeze": ({"axis": 1}, (2, 1, 4)),
    "reshape_like": ({}, X, (6, 4)),
    "SwapAxis": ({"dim1": 1}, X),
    "slice": ({"begin": (0, 1), "end": (2, 3)}, X),
    "slice_axis": ({"axis": 1, "begin": 1, "end": 3}, X),
    "slice_like": ({}, X, (2, 2, 2)),
    "SliceChannel": ({"num_outputs": 3}, X),
    "_split_v2": ({"indices": (), "sections": 3}, X),
    "broadcast_to": ({"shape": X}, (2, 1, 4)),
    "broadcast_axis": ({"axis": 1, "size": 3}, (2, 1, 4)),
    "broadcast_like": ({}, (2, 1, 4), X),
    "tile": ({"reps": (1, 2)}, X),
    "repeat": ({"repeats": 2}, X),
    "sum mean max min prod norm nansum nanprod argmax argmin": ({"axis": 1}, X),
    "pick": ({}, X, (2, 3)),
    "take gather_nd": ({}, X, (2, 2)),
    "batch_take": ({}, (2, 3), (2,)),
    "scatter_nd": ({"shape": (3,)}, (1,), (1, 1)),
    "softmax": ({}, X),
    "Convolution Convolution_v1": (WINDOW, IMAGE, None, None),
    "Deconvolution": (WINDOW, IMAGE, None),
    "Pooling Pooling_v1": ({"kernel": (2, 2), "pool_type": "max"}, IMAGE),
    "Pad": ({"mode": "edge", "pad_width": (0, 0, 0, 0, 1, 1, 1, 1)}, IMAGE),
    "UpSampling": ({"scale": 2, "sample_type": "nearest", "num_args": 1}, IMAGE),
    "FullyConnected": ({"num_hidden": 5}, X, None, None),
    "dot": ({}, (2, 3), (3, 4)),
    "batch_dot": ({"transpose_b": True}, X, X),
    "SequenceLast SequenceMask SequenceReverse": ({"use_sequence_length": True}, X, (3,)),
    "RNN": ({"mode": "lstm", "state_size": 2, "num_layers": 1}, X, None, None, None),
    "SoftmaxOutput Softmax SVMOutput softmax_cross_entropy": ({}, (2, 3), (2,)),
    "CTCLoss _contrib_CTCLoss": ({}, (4, 2, 3), (2, 1)),
    "IdentityAttachKLSparseReg": ({}, (2, 3), None),
    "_zeros _ones _random_normal _random_uniform": ({"shape": X},),
    "_full": ({"shape": X, "value": 2},),
    "_arange": ({"start": 0, "stop": 4},),
    "_ravel_multi_index": ({"shape": (3, 4)}, (2, 3)),
    "_unravel_index": ({"shape": (3, 4)}, (2,)),
}
EXAMPLES = {op: example for names, example in EXAMPLES.items() for op in names.split()}
# These need a subgraph, sparse weights or a plugin, and have tests of their own.
NOT_RUN = ("_foreach", "_sg_mkldnn_conv", "_sg_mkldnn_fully_connected", "_contrib_SparseEmbedding", "WarpCTC")
NUMPY_NAMES = {"add": "add", "sub": "subtract", "mul": "multiply", "div": "divide", "lesser": "less"}


@functools.lru_cache(maxsize=None)
def registered(name):
    """The name under which MXNet lists the operator, and the description of each argument. None if it has none."""
    library, handle, count = mx.base._LIB, ctypes.c_void_p(), ctypes.c_uint()
    if library.NNGetOpHandle(name.encode(), ctypes.byref(handle)):
        return None
    real, summary, variadic, returned = (ctypes.c_char_p() for _ in range(4))
    names, types, texts = (ctypes.POINTER(ctypes.c_char_p)() for _ in range(3))
    fields = real, summary, count, names, types, texts, variadic, returned
    mx.base.check_call(library.MXSymbolGetAtomicSymbolInfo(handle, *map(ctypes.byref, fields)))
    return real.value.decode(), {names[at].decode(): types[at].decode() for at in range(count.value)}


def example(op, **changed):
    """The operator's symbol, and values for its inputs."""
    if op in EXAMPLES:
        attrs, *shapes = EXAMPLES[op]
    else:
        attrs = {"scalar": 0.5} if op.endswith("_scalar") else {}
        shapes = [X] * sum(kind.startswith("NDArray") for kind in registered(op)[1].values())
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
    named = [*info.axes, *info.sizes, *info.defaults, *(name for name, _ in info.optional.values())]
    assert set(filter(None, [*named, info.width, info.scalar and "scalar"])) <= set(arguments)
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
    assert SETTINGS - hints <= {argument for name in names for argument in registered(name)[1]}
    for mode in GATES:
        symbol = mx.sym.RNN(mx.sym.var("x"), mode=mode, state_size=1, num_layers=1)
        assert symbol.infer_shape(x=(1, 1, 1))[0][1] == (4 * gate_count(mode),)
    samplers = [registered(name)[0] for name in names if name.startswith(("random_", "sample_")) and "pdf" not in name]
    assert len(samplers) > 10 and all(Trait.RANDOM in info_of(name).traits for name in samplers)
    assert not info_of("UpSampling").traits & {Trait.RANDOM} and info_of("BilinearSampler") == info_of("no such")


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
    if info.width:
        assert values[1].shape[0] == term.number(info.width, 0)
