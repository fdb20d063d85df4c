"""`mxfix.fuse`. The oracle is the unfused graph."""

import json
import random
import re

import cells
import mxnet as mx
import numpy as np
import pytest
from cells import WIDTH, unrolled
from composed import compose, evaluate
from hypothesis import given, settings
from hypothesis import strategies as st
from models import VERSION, VOCAB, needs, refused
from recurrent import ENDINGS, FRONTS, LOOPS, Recipe, split

import mxfix
from mxfix import events, fuse
from mxfix.graph.analysis import Analysis
from mxfix.transforms.fuse import packing, selfcheck
from mxfix.transforms.fuse.fusing import fused_for
from mxfix.transforms.fuse.prepacking import prepack

S = mx.sym
HAS_OPERATOR = VERSION >= (1, 3)
fuses = needs(1, 3)
LENGTH, SHAPE = 5, (2, 5, WIDTH)
IDS = ("words", "source", "label")


@pytest.fixture(autouse=True)
def empty_report(monkeypatch):
    monkeypatch.setattr(events.log, "stood_aside", {})


def operators(symbol):
    return [node["op"] for node in json.loads(symbol.tojson())["nodes"]]


def reasons():
    return " ".join(f"{each['what']} {each['why']}" for each in mxfix.report().to_dict()["stood_aside"])


def steps(length=LENGTH):
    return split(S.var("data"), length, axis=1)


def values_for(symbol, shapes):
    generator = np.random.RandomState(0)
    named = zip(symbol.list_arguments(), symbol.infer_shape(**shapes)[0])
    return {
        name: generator.randint(0, VOCAB, shape) if name in IDS else generator.uniform(-0.8, 0.8, shape)
        for name, shape in named
    }


def results(symbol, values, training=True, grad_req="write"):
    """Outputs, then gradients. Arrays are bound by position."""
    arguments = [mx.nd.array(value) for value in values.values()]
    gradients = {name: mx.nd.ones(value.shape) for name, value in values.items() if training and name not in IDS}
    executor = symbol.bind(mx.cpu(), arguments, gradients or None, grad_req if training else "null")
    outputs = [output.asnumpy() for output in executor.forward(is_train=training)]
    if training:
        generator = np.random.RandomState(1)
        executor.backward([mx.nd.array(generator.uniform(-1, 1, output.shape)) for output in outputs])
    return outputs + [gradient.asnumpy() - (grad_req == "add") for gradient in gradients.values()]


def assert_equivalent(fused, original, shapes, training=True, grad_req="write"):
    assert fused.list_arguments() == original.list_arguments()
    assert fused.list_outputs() == original.list_outputs()
    assert fused.infer_shape(**shapes) == original.infer_shape(**shapes)
    values = values_for(original, shapes)
    for actual, expected in zip(results(fused, values, training, grad_req), results(original, values, training)):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def checked(network, layers, **shapes):
    shapes = shapes or {"data": SHAPE}
    fused = fuse(network, **shapes)
    assert operators(fused).count("RNN") == layers, reasons()
    assert_equivalent(fused, network, shapes)
    return fused


recipes = st.builds(
    Recipe,
    st.sampled_from(sorted(LOOPS)),
    st.sampled_from(["NTC", "TNC"]),
    st.sampled_from(ENDINGS),
    st.sampled_from(FRONTS),
    st.integers(1, 4),
    st.integers(3, 4),
)


@settings(max_examples=settings.default.max_examples // 3)
@given(recipes, st.integers(3, 6), st.sampled_from(["write", "add"]))
def test_random_networks_give_the_outputs_and_gradients_of_their_cells(recipe, length, grad_req):
    network, shapes = recipe.build(length, 4), recipe.shapes(length, 4)
    fused = fuse(network, **shapes)
    assert (fused is not network) == (HAS_OPERATOR and "zoneout" not in recipe.loop)
    if fused is not network:
        assert_equivalent(fused, network, shapes, "dropout" not in recipe.loop, grad_req)


@fuses
@pytest.mark.parametrize("seed", range(settings.default.max_examples // 10))
def test_composed_networks_give_the_outputs_and_gradients_of_their_cells(seed):
    network = compose(seed)
    symbol, shapes = network.build(network.old), network.shapes(network.old)
    for actual, expected in zip(evaluate(fuse(symbol, **shapes), shapes), evaluate(symbol, shapes)):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


@fuses
@pytest.mark.parametrize("cell", cells.FUSABLE, ids=lambda cell: cell.__name__)
def test_a_cell_is_known_by_what_it_computes(cell):
    outputs, states = unrolled(cell, steps())
    network = S.Group([S.stack(*outputs, axis=1), *states])
    assert_equivalent(checked(network, layers=1), network, {"data": SHAPE}, grad_req="add")


@fuses
@pytest.mark.parametrize("cell", cells.UNFUSABLE, ids=lambda cell: cell.__name__)
def test_a_cell_that_is_nearly_known_stays_between_two_that_are_fused(cell):
    below = unrolled(cells.gru, steps(), "below_")[0]
    above = unrolled(cells.lstm, unrolled(cell, below)[0], "above_")[0]
    checked(S.stack(*above), layers=2)
    assert re.search(cells.UNFUSABLE[cell], reasons())


def test_a_graph_with_nothing_to_fuse_is_returned_itself():
    plain, odd = S.FullyConnected(S.var("data"), num_hidden=2), S.stack(*unrolled(cells.peepholes, steps())[0])
    assert fuse(plain, data=SHAPE) is plain
    assert fuse(odd, data=SHAPE) is odd
    assert ("peepholes" if HAS_OPERATOR else "before MXNet 1.3") in reasons()


@fuses
@pytest.mark.parametrize(
    "start",
    [
        lambda name, data: S.zeros((0, WIDTH)),
        lambda name, data: S.var(name, shape=(0, WIDTH)),
        lambda name, data: S.broadcast_to(S.var(name, shape=(1, WIDTH)), (2, WIDTH)),
        lambda name, data: S.tanh(S.FullyConnected(S.mean(data, axis=1), num_hidden=WIDTH, name=f"to_{name}")),
    ],
    ids=["zero", "given", "learned", "computed"],
)
@pytest.mark.parametrize("direction", [1, -1])
def test_initial_and_final_states(start, direction):
    data = S.var("data")
    made = {name: start(name, data) for name in ("cell_h", "cell_c")}
    checked(S.Group(unrolled(cells.lstm, split(data, LENGTH, 1)[::direction], start=made.get)[1]), layers=1)


@fuses
def test_a_decoder_starts_from_the_encoders_last_states():
    inputs = steps()
    h, c = unrolled(cells.lstm, inputs, "encoder_")[1]
    checked(S.stack(*unrolled(cells.lstm, inputs, start={"cell_h": h, "cell_c": c}.get)[0]), layers=2)


@fuses
def test_a_first_step_that_is_written_without_a_state_is_fused_too():
    weights, h, c, outputs = cells.Weights("cell_"), None, None, []
    for x in steps():
        gates = weights.dense("x", x, 4) if h is None else weights.dense("x", x, 4) + weights.dense("h", h, 4, False)
        i, f, g, o = S.split(gates, num_outputs=4)
        c = S.sigmoid(i) * S.tanh(g) if c is None else S.sigmoid(i) * S.tanh(g) + S.sigmoid(f) * c
        h = S.sigmoid(o) * S.tanh(c)
        outputs.append(h)
    assert "FullyConnected" not in operators(checked(S.stack(*outputs), layers=1))


@fuses
def test_a_loop_whose_every_memory_is_read_stays():
    weights, states, memories = cells.Weights("cell_"), [S.zeros((2, WIDTH))] * 2, []
    for x in steps():
        states = cells.lstm(weights, x, *states)
        memories.append(states[1])
    checked(S.stack(*memories), layers=0)
    assert "read elsewhere" in reasons()


@fuses
@pytest.mark.parametrize("odd_step", [0, 2, 5])
def test_one_step_with_weights_of_its_own_keeps_them(odd_step):
    usual, own, states, outputs = cells.Weights("usual_"), cells.Weights("own_"), [S.zeros((2, WIDTH))] * 2, []
    for step, x in enumerate(steps(6)):
        states = cells.lstm(own if step == odd_step else usual, x, *states)
        outputs.append(states[0])
    network, shapes = S.stack(*outputs), {"data": (2, 6, WIDTH)}
    assert_equivalent(fuse(network, **shapes), network, shapes)


def _context(w):
    return w("context", shape=(2, WIDTH))


ALONE = {
    "projection": lambda w, h: S.relu(w.dense("out", h, 2)) / 4,
    "flattening projection": lambda w, h: w.dense("out", S.reshape(h, (0, 1, -1))),
    "dot": lambda w, h: S.dot(h, w("out", shape=(5, WIDTH)), transpose_b=True),
    "softmax": lambda w, h: S.softmax(h, axis=0) + S.SoftmaxActivation(h) + S.log_softmax(h),
    "context": lambda w, h: S.concat(h * _context(w), _context(w)),
    "scale": lambda w, h: S.broadcast_mul(w("scale", shape=(WIDTH,)), S.LeakyReLU(h)),
    "outer": lambda w, h: S.broadcast_mul(S.expand_dims(h, 1), h),
    "reduction": lambda w, h: S.sum(S.slice_axis(h, 1, 1, None), axis=1),
    "normalisation": lambda w, h: S.LayerNorm(h, w("gamma"), w("beta")),
    "swap": lambda w, h: S.flatten(S.swapaxes(S.stack(h, -h), 0, 1)),
}


@fuses
@pytest.mark.parametrize("part", ALONE)
def test_what_a_step_does_alone_is_done_once(part):
    weights = cells.Weights("top_")
    network = S.concat(*(ALONE[part](weights, h) for h in unrolled(cells.gru, steps())[0]), dim=0)
    assert "SliceChannel" not in operators(checked(network, layers=1))


@fuses
@pytest.mark.parametrize(
    "ending",
    [
        lambda outputs: outputs[1] + outputs[2],
        lambda outputs: sum(outputs) / LENGTH,
        lambda outputs: S.concat(*outputs[::-1], outputs[0], dim=1),
        lambda outputs: S.stack(*(S.sum(each) for each in outputs)),
        lambda outputs: S.stack(*(one * other for one, other in zip(outputs, outputs[1:])), axis=2),
    ],
)
def test_steps_may_be_read_in_any_way(ending):
    checked(ending(unrolled(cells.gru, steps())[0]), layers=1)


@fuses
def test_steps_may_be_cut_from_a_flat_input_or_from_part_of_a_long_one():
    flat = S.split(S.var("data"), num_outputs=LENGTH, axis=1)
    checked(S.stack(*unrolled(cells.gru, flat)[0]), layers=1, data=(2, LENGTH * 5))
    data = S.var("data")
    part = [S.slice_axis(data, 1, t, t + 1) for t in range(LENGTH)]
    checked(S.stack(*unrolled(cells.gru, part)[0]), layers=1, data=(2, LENGTH + 2, 5))


@fuses
def test_a_dropout_that_is_read_twice_is_drawn_once():
    dropped = [S.Dropout(x, p=0.5) for x in steps()]
    fused = fuse(S.Group([S.stack(*unrolled(cells.gru, dropped)[0]), S.stack(*dropped), dropped[1]]), data=SHAPE)
    assert operators(fused).count("Dropout") == 1
    _, together, one, *_ = results(fused, values_for(fused, {"data": SHAPE}))
    assert np.array_equal(together[1], one) and 0 < np.count_nonzero(together) < together.size


@fuses
@pytest.mark.parametrize("ending", ["flattened", "last", "sum", "summed losses"])
def test_no_trace_of_the_length_or_the_batch_size_is_left(ending):
    recipe = Recipe("stacked bidirectional", "NTC", ending, "encoder", 2, 3)
    fusion = fused_for(Analysis(recipe.build(4, 3)), recipe.shapes(4, 3))
    assert not fusion.left and not fusion.tied
    other = recipe._replace(rows=3)
    network = other.build(6, 5)
    values = values_for(network, other.shapes(6, 5))
    actual = results(fusion.symbol, {name: values[name] for name in fusion.symbol.list_arguments()}, training=False)
    np.testing.assert_allclose(actual[0], results(network, values, training=False)[0], rtol=1e-4, atol=1e-5)


@fuses
@pytest.mark.filterwarnings("ignore:NTC layout")
def test_a_split_after_the_operator_itself_leaves_no_trace_either():
    outputs = mx.rnn.FusedRNNCell(WIDTH).unroll(LENGTH, S.var("data"), merge_outputs=False)[0]
    fusion = fused_for(Analysis(outputs[-1] * 2), {"data": SHAPE})
    assert not fusion.tied and "SliceChannel" not in operators(fusion.symbol)


@fuses
def test_weights_can_be_packed_once():
    network = S.stack(*unrolled(cells.lstm_of_one_product, steps())[0])
    values = values_for(network, {"data": SHAPE})
    weights = {name: mx.nd.array(values[name]) for name in ("cell_all_weight", "cell_all_bias")}
    prepacked = prepack(fused_for(Analysis(network), {"data": SHAPE}).symbol, weights)
    available = {**values, **{name: array.asnumpy() for name, array in prepacked.pack(weights).items()}}
    assert not weights.keys() & prepacked.symbol.list_arguments()
    actual = results(prepacked.symbol, {name: available[name] for name in prepacked.symbol.list_arguments()}, False)
    np.testing.assert_allclose(actual[0], results(network, values, training=False)[0], atol=1e-5)


@fuses
def test_other_types_and_model_parallelism_are_left_alone():
    wide = split(S.cast(S.var("data"), "float64"), LENGTH, 1)
    network = S.stack(*unrolled(cells.gru, wide, start=lambda name: S.zeros((2, WIDTH), dtype="float64"))[0])
    assert fuse(network, data=SHAPE) is network
    with mx.AttrScope(ctx_group="first"):
        network = S.stack(*unrolled(cells.gru, steps())[0])
    assert fuse(network, data=SHAPE) is network
    assert "float64" in reasons() and "ctx_group" in reasons()


@fuses
def test_a_cell_that_reads_an_input_both_whole_and_in_parts_is_left_alone():
    state, weight, recurrent = S.zeros((2, WIDTH)), S.var("input_weight"), S.var("state_weight")
    for step in steps():
        mixed = S.slice_axis(S.concat(step, S.tanh(step)), axis=1, begin=1, end=WIDTH + 1)
        of_input = S.FullyConnected(mixed, weight, num_hidden=WIDTH, no_bias=True)
        state = S.tanh(mixed + of_input + S.FullyConnected(state, recurrent, num_hidden=WIDTH, no_bias=True))
    assert fuse(state, data=SHAPE) is state
    assert "computed from another" in reasons()


@fuses
@pytest.mark.parametrize("fault", ["_mul_scalar", "BlockGrad"], ids=["outputs", "gradients"])
def test_the_self_check_stops_a_wrong_packing(monkeypatch, fault):
    attrs = {"scalar": 1.01} if fault == "_mul_scalar" else {}
    monkeypatch.setattr(packing.Packer, "_read", lambda self, weight: packing.make(fault, weight, **attrs))
    monkeypatch.setattr(selfcheck, "_verdicts", selfcheck.Recent(1))
    checked(S.stack(*unrolled(cells.lstm, steps())[0]), layers=0)
    assert "differed" in reasons()


@fuses
def test_fusing_moves_no_random_stream_and_no_name_counter(monkeypatch):
    network = S.stack(*unrolled(cells.lstm, [S.Dropout(x) for x in steps()])[0])
    monkeypatch.setattr(selfcheck, "_verdicts", selfcheck.Recent(1))

    def draws_after(action):
        for seed in (random.seed, np.random.seed, mx.random.seed):
            seed(0)
        with mx.name.NameManager():
            action()
            names = [make(S.var("x")).name for make in (S.stack, S.identity, S.tanh)]
        return random.random(), np.random.rand(), mx.nd.random.uniform().asscalar(), names

    assert draws_after(lambda: fuse(network, data=SHAPE)) == draws_after(lambda: None)
    assert list(selfcheck._verdicts.values()) == [""]


@fuses
def test_a_long_loop_is_no_problem():
    outputs = unrolled(cells.scaled_relu, steps(1100))[0]
    assert len(operators(fuse(sum(outputs), data=(2, 1100, WIDTH)))) < 40


@fuses
def test_cells_stay_where_the_steps_update_one_moving_average():
    shared = {name: S.var(name) for name in ("gamma", "beta", "moving_mean", "moving_var")}
    network = mx.rnn.GRUCell(WIDTH).unroll(LENGTH, [S.BatchNorm(each, **shared) for each in steps()])[0][-1]
    assert fuse(network, data=SHAPE) is network and "moving_mean" in reasons()
    assert fused_for(Analysis(network), {"data": SHAPE}).layers  # inference updates nothing


def test_bad_arguments_get_a_clear_error():
    network = S.stack(*unrolled(cells.gru, steps())[0])
    with pytest.raises(TypeError, match="Symbol"):
        fuse("model-symbol.json", data=SHAPE)
    for shapes in ({}, {"date": SHAPE}, {"data": (0, 4, 3)}):
        with pytest.raises(ValueError, match="positive shapes"):
            fuse(network, **shapes)
    with refused("unroll", error=mxfix.ShapeError):
        fuse(network, data=(2, LENGTH + 1, WIDTH))
