import contextlib
import copy
import ctypes
import gc
import json
import os
import pickle

import mxnet as mx
import numpy as np
import pytest
from models import arrays, close, draw, mends, needs, ready, towers

import mxfix
from mxfix.subgraphs.ordering import ranks
from mxfix.testing import assert_input_order, assert_same_outputs

LIBRARY = mx.base._LIB
SHAPES = {"left": (2, 4, 3, 3), "right": (2, 4, 3, 3)}
fusing = needs(1, 8)


def partition(symbol, operators):
    build = getattr(LIBRARY, "MXBuildSubgraphByOpNames", None) or LIBRARY.MXPartitionGraphByOpNames
    handle = ctypes.c_void_p()
    names = mx.base.c_str_array(operators)
    mx.base.check_call(build(symbol.handle, b"default", len(operators), names, ctypes.byref(handle)))
    return mx.sym.Symbol(handle)


@contextlib.contextmanager
def partitioning_at_bind(operators):
    mx.base.check_call(LIBRARY.MXSetSubgraphPropertyOpNames(b"default", len(operators), mx.base.c_str_array(operators)))
    os.environ["MXNET_SUBGRAPH_BACKEND"] = "default"
    try:
        yield
    finally:
        del os.environ["MXNET_SUBGRAPH_BACKEND"]
        LIBRARY.MXRemoveSubgraphPropertyOpNames(b"default")


def gated(names=("data", "scale", "offset", "gate"), normalise=False):
    """Grouping the two products moves `gate` ahead of `offset`."""
    data, scale, offset, gate = map(mx.sym.var, names)
    if normalise:
        offset, gate = mx.sym.BatchNorm(offset, name="one"), mx.sym.BatchNorm(gate, name="other")
    scaled = mx.sym.broadcast_mul(data, scale)
    return mx.sym.broadcast_add(scaled, mx.sym.broadcast_sub(offset, mx.sym.broadcast_mul(gate, scaled)))


def gated_numpy(data, scale, offset, gate):
    return data * scale + offset - gate * data * scale


def gated_values():
    return [draw(4, 3), draw(1, 1), draw(1, 3), draw(4, 1)]


@needs(1, 4)
@mends("_LIB.MXBuildSubgraphByOpNames", "_LIB.MXPartitionGraphByOpNames")
@mends("Symbol.list_inputs", "Symbol.list_arguments", "Symbol.list_auxiliary_states")
def test_the_order_survives_copying_pickling_and_saving(tmp_path):
    original = gated(normalise=True)
    result = partition(original, ["broadcast_mul"])
    result.save(str(tmp_path / "graph.json"))
    for each in (
        result,
        copy.deepcopy(result),
        pickle.loads(pickle.dumps(result)),
        mx.sym.load(str(tmp_path / "graph.json")),
    ):
        assert_input_order(original, each)
        assert_same_outputs(original, each, data=(4, 3), scale=(4, 3), offset=(4, 3), gate=(4, 3))
    assert_input_order(original, partition(result, ["broadcast_sub"]))
    assert "mxfix" not in original.tojson()


@needs(1, 4)
@mends("Symbol.bind", "Symbol.simple_bind", "CachedOp.__init__", "Symbol.__call__", "Symbol._infer_type_impl")
@mends("Symbol.infer_type")
@pytest.mark.parametrize("names", [("data", "scale", "offset", "gate"), ("data", "scale", "twin", "twin")])
def test_every_positional_use_agrees_with_the_lists(names):
    symbol, values = partition(gated(names), ["broadcast_mul"]), gated_values()
    inputs, expected, shapes = [mx.nd.array(value) for value in values], gated_numpy(*values), [v.shape for v in values]
    assert symbol.list_arguments() == list(names)
    gradients = [mx.nd.zeros(shape) for shape in shapes]
    executor = symbol.bind(mx.cpu(), inputs, gradients, ["null", "null", "write", "null"])
    close(executor.forward(is_train=True)[0], expected)
    executor.backward(mx.nd.ones((4, 3)))
    close(gradients[2], np.full((1, 3), 4))
    assert not gradients[3].asnumpy().any()
    assert symbol.infer_shape(*shapes)[0] == shapes
    close(mx.nd.CachedOp(symbol)(*inputs), expected)
    close(symbol(*map(mx.sym.var, "abcd")).eval(**dict(zip("abcd", inputs)))[0], expected)
    if len(set(names)) == 4:
        bound = symbol.simple_bind(mx.cpu(), **dict(zip(names, shapes)))
        assert [array.shape for array in bound.arg_arrays] == shapes
        typed = partition(gated()(gate=mx.sym.cast(mx.sym.var("gate"), dtype="float32")), ["broadcast_mul"])
        assert typed.infer_type(data="float32", gate="float64")[0] == [np.float32] * 3 + [np.float64]


def test_shapes_and_types_may_come_by_position():
    product = mx.sym.dot(mx.sym.var("left"), mx.sym.var("right"))
    assert product.infer_shape((2, 3), (3, 5))[1] == [(2, 5)]
    assert product.infer_type("float64", None)[0] == [np.float64] * 2


@needs(1, 4)
@mends("Symbol._infer_shape_impl")
def test_inferred_shapes_come_in_the_listed_order():
    shapes = [value.shape for value in gated_values()]
    assert partition(gated(), ["broadcast_mul"]).infer_shape(**dict(zip(gated().list_arguments(), shapes)))[0] == shapes


def test_variables_of_one_name_stay_distinct_when_bound():
    symbol, first, second = mx.sym.var("value") * 3 - mx.sym.var("value"), draw(3), draw(3)
    close(symbol.bind(mx.cpu(), {"value": mx.nd.array(first)}).forward()[0], first * 2)
    close(symbol.bind(mx.cpu(), [mx.nd.array(first), mx.nd.array(second)]).forward()[0], first * 3 - second)
    executor = symbol.simple_bind(mx.cpu(), "null", value=(3,))
    executor.arg_arrays[0][:], executor.arg_arrays[1][:] = first, second
    close(executor.forward()[0], first * 3 - second)


@pytest.mark.skipif(hasattr(mx, "runtime") and mx.runtime.Features().is_enabled("MKLDNN"), reason="stock fails")
def test_variables_of_one_name_share_one_buffer_as_on_stock():
    buffer, symbol = {}, mx.sym.var("value") * 2 + mx.sym.var("value")
    executor = symbol.simple_bind(mx.cpu(), "null", shared_buffer=buffer, value=(2,))
    buffer["value"][:] = 1
    close(executor.forward()[0], [3, 3])
    assert list(buffer) == ["value"]


@pytest.mark.parametrize("name", ["partial", "self", "name", "original", "_original", "_symbol", "call", "two\nlines"])
def test_a_variable_may_have_any_name(name):
    names = ("data", "scale", "offset", name)
    symbol, values = gated(names), gated_values()
    shapes = [value.shape for value in values]
    assert symbol.infer_shape(*shapes)[0] == shapes
    if name not in ("partial", "self"):  # stock cannot take these as keywords either
        assert symbol.infer_shape(**dict(zip(names, shapes)))[0] == shapes
        executor = symbol.simple_bind(mx.cpu(), **dict(zip(names, shapes)))
        assert [array.shape for array in executor.arg_arrays] == shapes
    if hasattr(LIBRARY, "MXGenBackendSubgraph"):
        composed = partition(symbol, ["broadcast_mul"])(*map(mx.sym.var, "abcd"))
        close(composed.eval(**arrays(dict(zip("abcd", values))))[0], gated_numpy(*values))


@needs(1, 4)
def test_a_subclass_of_cached_op_gets_its_own_arguments_and_stays_its_own_class():
    class ByName(mx.nd.CachedOp):
        def __init__(self, symbol):
            super().__init__(symbol)
            self.names = symbol.list_inputs()

        def __call__(self, by_name):
            return mx.nd.CachedOp.__call__(self, *[by_name[name] for name in self.names])

    gc.collect()
    plain_call, values = mx.nd.CachedOp.__call__, gated_values()
    operator = ByName(partition(gated(), ["broadcast_mul"]))
    close(operator(arrays(dict(zip(gated().list_inputs(), values)))), gated_numpy(*values))
    assert type(operator) is ByName
    del operator
    assert mx.nd.CachedOp.__call__ is plain_call


@needs(1, 4)
def test_other_symbols_are_not_searched_for_ranks(monkeypatch):
    partition(gated(), ["broadcast_mul"])
    searched, alike = [], gated()
    monkeypatch.setattr(ranks, "variables", lambda *args, real=ranks.variables: searched.append(args) or real(*args))
    gated(("data", "unrelated_scale", "unrelated_offset", "unrelated_gate")).list_arguments()
    assert searched == []
    assert alike.list_arguments() == alike.list_arguments() == ["data", "scale", "offset", "gate"]
    assert len(searched) == 1


@needs(1, 4)
def test_a_reshaped_executor_keeps_its_names_when_mxfix_is_disabled():
    shapes = dict(zip(gated().list_arguments(), (value.shape for value in gated_values())))
    executor = partition(gated(), ["broadcast_mul"]).simple_bind(mx.cpu(), **shapes).reshape(**shapes)
    with mxfix.disabled():
        assert {name: array.shape for name, array in executor.arg_dict.items()} == shapes


@needs(1, 4)
def test_with_order_off_a_saved_partition_is_read_as_on_stock():
    text = partition(gated(), ["broadcast_mul"]).tojson()
    assert mx.sym.load_json(text).tojson()
    with mxfix.disabled("order"), pytest.raises(mx.base.MXNetError):
        mx.sym.load_json(text).tojson()


def operators_of(symbol):
    return [node["op"] for node in json.loads(symbol.tojson())["nodes"] if node["op"] != "null"]


@fusing
def test_a_module_keeps_its_inputs_apart_at_a_new_batch_size_and_stays_fused():
    module = ready(mx.mod.Module(towers(), list(SHAPES), None), [(n, (4, 4, 3, 3)) for n in SHAPES], for_training=False)
    inputs = [mx.nd.array(draw(4, 4, 3, 3)) for _ in SHAPES]
    module.forward(mx.io.DataBatch(inputs))
    expected = module.get_outputs()[0].asnumpy()
    for rows in (2, 3, 2):
        module.forward(mx.io.DataBatch([each[:rows] for each in inputs]))
        close(module.get_outputs()[0], expected[:rows])
    assert operators_of(module._exec_group.execs[0].get_optimized_symbol()) == ["_sg_mkldnn_conv"] * 2


@fusing
@mends("_LIB.MXGenBackendSubgraph")
def test_a_fused_symbol_keeps_the_order_loads_on_stock_and_can_be_cut_and_composed():
    original = towers()
    fused = original.get_backend_symbol("MKLDNN")
    assert_input_order(original, fused)
    assert operators_of(fused) == ["_sg_mkldnn_conv"] * 2
    assert fused.get_internals()["right_conv_weight"].list_inputs() == ["right_conv_weight"]
    edited = [symbol(left=mx.sym.var("half") * 2) + mx.sym.var("extra") for symbol in (original, fused)]
    assert_same_outputs(*edited, half=SHAPES["left"], right=SHAPES["right"])
    with mxfix.disabled():
        assert_same_outputs(original, mx.sym.load_json(fused.tojson()), **SHAPES)


@fusing
@mends("Symbol.optimize_for")
@pytest.mark.parametrize("with_arrays", [True, False])
def test_optimize_for_keeps_the_order(with_arrays):
    original, shapes = towers(), {**SHAPES, "right": (2, 6, 3, 3)}
    given = dict(zip(original.list_arguments(), map(mx.nd.ones, original.infer_shape(**shapes)[0])))
    fused = original.optimize_for("MKLDNN", *((given, {}) if with_arrays else ()))
    assert operators_of(fused) == ["_sg_mkldnn_conv"] * 2
    assert_input_order(original, fused)
    assert_same_outputs(original, fused, **shapes)


@fusing
def test_dedup_keeps_outputs_of_one_name_distinct():
    mx.base.check_call(LIBRARY.MXSetSubgraphPropertyOpNamesV2(b"default", 1, mx.base.c_str_array(["elemwise_sub"])))
    angle = mx.sym.var("angle")
    original = mx.sym.sin(angle, name="wave") - mx.sym.cos(angle, name="wave")
    result = original.optimize_for("default", dedup_subgraph=True)
    original.optimize_for("default")  # the backend keeps that option, and would wire a later bind's partition wrongly
    LIBRARY.MXRemoveSubgraphPropertyOpNamesV2(b"default")
    assert "_CachedOp" in operators_of(result)
    assert_same_outputs(original, result, angle=(3,))


@fusing
def test_a_hybrid_block_keeps_its_order_and_its_results(tmp_path):
    class Towers(mx.gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.left, self.right = mx.gluon.nn.Conv2D(4, 1, activation="relu"), mx.gluon.nn.Conv2D(4, 1)

        def hybrid_forward(self, F, left, right):
            return self.left(left) + self.right(right)

    block, inputs = Towers(), [mx.nd.array(draw(*shape)) for shape in SHAPES.values()]
    block.initialize()
    expected = block(*inputs).asnumpy()
    order = block(mx.sym.var("data0"), mx.sym.var("data1")).list_inputs()
    block.optimize_for(*inputs, backend="MKLDNN")
    close(block(*inputs), expected)
    with mxfix.disabled():
        close(block(*inputs), expected)
    block.export(str(tmp_path / "block"))
    graph, params = str(tmp_path / "block-symbol.json"), str(tmp_path / "block-0000.params")
    assert mx.sym.load(graph).list_inputs() == order
    close(mx.gluon.SymbolBlock.imports(graph, ["data0", "data1"], params)(*inputs), expected)


@fusing
def test_quantization_keeps_the_input_names_and_the_values():
    from mxnet.contrib import quantization

    params = arrays({side + "_conv_weight": draw(4, 4, 1, 1) for side in SHAPES})
    inputs = {name: draw(*shape) for name, shape in SHAPES.items()}

    def quantized():
        symbol, args, aux = quantization.quantize_model_mkldnn(
            towers(), params, {}, list(SHAPES), None, ctx=mx.cpu(), calib_mode="naive", quantized_dtype="auto",
            calib_data=mx.io.NDArrayIter(inputs, batch_size=2),
        )  # fmt: skip
        return symbol, symbol.bind(mx.cpu(), {**args, **arrays(inputs)}, aux_states=aux).forward()[0].asnumpy()

    symbol, outputs = quantized()
    assert [name for name in symbol.list_arguments() if name in SHAPES] == list(SHAPES)
    expected = towers().eval(**params, **arrays(inputs))[0].asnumpy()
    np.testing.assert_allclose(outputs, expected, atol=0.1 * np.abs(expected).max())


OPERATORS = ["broadcast_mul", "broadcast_add", "broadcast_sub", "sin", "tanh"]


def random_graph(random):
    variables = [mx.sym.var(name) for name in "abcdefg"[: random.randint(3, 8)]]
    nodes = []

    def operand():
        pool = nodes if nodes and random.rand() < 0.55 else variables
        return pool[random.randint(len(pool))]

    for _ in range(random.randint(5, 12)):
        name = OPERATORS[random.randint(len(OPERATORS))]
        nodes.append(getattr(mx.sym, name)(*[operand() for _ in range(1 + name.startswith("broadcast"))]))
    chosen = [name for name in OPERATORS if random.rand() < 0.4] or OPERATORS[:1]
    # Inputs move when a result is read both inside and outside its subgraph.
    late = mx.sym.broadcast_sub(mx.sym.var("y"), mx.sym.broadcast_mul(mx.sym.var("z"), nodes[-1]))
    return mx.sym.broadcast_add(mx.sym.broadcast_sub(nodes[-1], nodes[-2]), late), chosen


def results(symbol, values, simple):
    """Outputs and gradients, all by position, before and after a reshape."""
    requests = ["write" if position % 3 else "add" for position in range(len(values))]
    names = symbol.list_arguments()
    if simple:
        executor = symbol.simple_bind(mx.cpu(), requests, **dict.fromkeys(names, (4, 2)))
    else:
        executor = symbol.bind(
            mx.cpu(), [mx.nd.zeros((4, 2)) for _ in names], [mx.nd.zeros((4, 2)) for _ in names], requests
        )
    found = []
    for rows in (4, 2):
        executor = executor if rows == 4 else executor.reshape(**dict.fromkeys(names, (rows, 2)))
        for array, value in zip(executor.arg_arrays, values):
            array[:] = value[:rows]
        found.append(executor.forward(is_train=True)[0].asnumpy())
        executor.backward(mx.nd.ones((rows, 2)))
        found += [gradient.asnumpy() for gradient in executor.grad_arrays]
    return np.concatenate(found)


def faults(seed, reloads):
    random = np.random.RandomState(seed)
    original, chosen = random_graph(random)
    values = [random.uniform(-1, 1, (4, 2)) for _ in original.list_arguments()]
    expected = results(original, values, seed % 2)
    explicit = partition(original, chosen)
    with partitioning_at_bind(chosen):
        found = {"at bind": results(original, values, seed % 2)}
    found["explicit"] = results(explicit, values, seed % 2)
    if reloads:
        found["reloaded"] = results(mx.sym.load_json(explicit.tojson()), values, seed % 2)
    wrong = [way for way, actual in found.items() if not np.allclose(actual, expected, rtol=1e-4, atol=1e-5)]
    return wrong + ["order"] * (explicit.list_inputs() != original.list_inputs())


@needs(1, 4)
def test_random_graphs_partitioned_by_random_operators_equal_the_unpartitioned():
    seeds = range(1500 if os.environ.get("MXFIX_PROFILE") == "long" else 60)
    assert {seed: wrong for seed in seeds for wrong in [faults(seed, reloads=True)] if wrong} == {}
    with mxfix.disabled():
        assert {fault for seed in seeds for fault in faults(seed, reloads=False)} == {"at bind", "explicit", "order"}


@needs(1, 4)
def test_auxiliary_states_keep_their_names_when_partitioned_at_bind():
    symbol, shapes = gated(normalise=True), dict.fromkeys(["data", "scale", "offset", "gate"], (4, 3))
    argument_shapes, _, aux_shapes = symbol.infer_shape(**shapes)
    args, aux = ([mx.nd.array(draw(*shape) + 2) for shape in each] for each in (argument_shapes, aux_shapes))
    expected = symbol.bind(mx.cpu(), args, aux_states=aux).forward()[0].asnumpy()
    with partitioning_at_bind(["broadcast_mul"]):
        executor = symbol.bind(mx.cpu(), args, aux_states=aux)
        close(executor.forward()[0], expected)
        for reshaped, given in zip(executor.reshape(**shapes).aux_arrays, aux):
            close(reshaped, given.asnumpy())


def test_a_type_that_mxnet_lacks_is_refused_by_position_as_on_stock():
    with pytest.raises(TypeError, match="need to be one of"):
        (mx.sym.var("a") + mx.sym.var("b")).infer_type("complex64", "float16")
