"""Pieces of a sequence give what one call gives, in the predictor and in an exported file, or they are refused."""

import cells
import loops
import mxnet as mx
import numpy as np
import pytest
from loops import FORWARD, inputs_for, shapes_of
from models import VERSION, VOCAB, draw, refused
from oracles import assert_close, weights_for, written
from test_loops import EXPORTS, exports, trained

import mxfix
from mxfix import Predictor

S = mx.sym
pytestmark = pytest.mark.skipif(VERSION < (1, 3), reason="there is no foreach")
CUTS = [(0, 1), (1, 2), (2, 6), (6, 9)]


def piece(arrays, begin, end):
    return {name: array[:, begin:end] if name in ("data", "mask") else array for name, array in arrays.items()}


def in_the_predictor(predictor, arrays, **options):
    states, outputs = None, []
    for cut in CUTS:
        output, states = predictor.step(states, **piece(arrays, *cut), **options)
        assert {len(state) for state in states.values()} == {len(arrays["data"])}
        outputs.append(output)
    return outputs


class File:
    def __init__(self, predictor, folder, shapes, **options):
        import onnxruntime

        predictor.to_onnx(folder / "steps.onnx", states=True, **options, **shapes)
        self.session = onnxruntime.InferenceSession(str(folder / "steps.onnx"))
        self.states = {each.name: each.shape for each in self.session.get_inputs() if each.name not in shapes}

    def zeros(self, rows):
        return {
            name: np.zeros([rows if size == "batch" else size for size in shape]) for name, shape in self.states.items()
        }

    def step(self, states, **arrays):
        given = {**arrays, **states}
        inputs = {
            each.name: given[each.name].astype("int64" if "int" in each.type else "float32")
            for each in self.session.get_inputs()
        }
        results = dict(zip([each.name for each in self.session.get_outputs()], self.session.run(None, inputs)))
        states = {name: results.pop(f"{name}_final") for name in states}
        return list(results.values()), states

    def outputs(self, arrays):
        states, outputs = self.zeros(len(arrays["data"])), []
        for cut in CUTS:
            (output,), states = self.step(states, **piece(arrays, *cut))
            outputs.append(output)
        return outputs


def gru(sequence, length, start=None, prefix="gru_"):
    return mx.rnn.GRUCell(3, prefix=prefix).unroll(length, sequence, start, merge_outputs=True)[0]


def image():
    return S.FullyConnected(S.one_hot(S.var("source"), VOCAB), num_hidden=3, name="see")


def behind_an_image(length, cell=cells.lstm):
    sequence = S.concat(S.expand_dims(image(), 1), S.var("data"), dim=1)
    return loops.run(cell, S.split(sequence, num_outputs=length + 1, axis=1, squeeze_axis=True))


def fused(length, **options):
    return mx.rnn.FusedRNNCell(3, 2, prefix="lstm_", **options).unroll(length, S.var("data"), merge_outputs=True)[0]


def attends_behind_its_loop(length):
    memory = S.Embedding(S.var("source"), input_dim=VOCAB, output_dim=3, name="embed")
    memory = gru(memory, loops.SOURCE, prefix="encoder_")
    return S.batch_dot(S.softmax(S.batch_dot(gru(S.var("data"), length), memory, transpose_b=True)), memory)


def relative_to_the_first_step(length):
    data = S.var("data")
    return gru(S.broadcast_sub(data, S.slice_axis(data, 1, 0, 1)), length)


def pointwise_convolution(length):
    found = S.Convolution(S.swapaxes(S.var("data"), 1, 2), kernel=(1,), num_filter=3, name="conv")
    return gru(S.swapaxes(found, 1, 2), length)


def relu_from_an_image(length):
    cell = mx.rnn.RNNCell(3, "relu", prefix="relu_")
    return cell.unroll(length, S.var("data") - 1, [S.relu(image())], merge_outputs=True)[0]


def learned_start(length):
    return gru(S.var("data"), length, [S.tile(S.var("start", shape=(1, 3)), (4, 1))])


STREAMS = {
    **FORWARD,
    "fused cells": lambda length: gru(S.var("data"), length),
    "the RNN operator": fused,
    "a reshape to the length": lambda length: S.swapaxes(
        S.reshape(S.swapaxes(fused(length), 0, 1), (length, -1, 3)), 0, 1
    ),
    "an image in front": lambda length: S.stack(*behind_an_image(length)[1:], axis=1),
    "an image in front of a loop": lambda length: S.stack(*behind_an_image(length, cells.peepholes)[1:], axis=1),
    **{
        each.__name__: each
        for each in [attends_behind_its_loop, relative_to_the_first_step, pointwise_convolution, relu_from_an_image]
    },
}


@pytest.mark.parametrize("name", STREAMS)
def test_pieces_equal_one_call(name, tmp_path):
    network = STREAMS[name]
    predictor, weights, shapes = trained(network)
    arrays = inputs_for(network(6), 3, 9)
    right = written(network(9), weights, **arrays)
    assert_close(np.concatenate(in_the_predictor(predictor, arrays), axis=1), right)
    if EXPORTS:
        assert_close(np.concatenate(File(predictor, tmp_path, shapes).outputs(arrays), axis=1), right)


def test_a_learned_start_is_read_once():
    predictor, weights, _ = trained(learned_start)
    arrays = inputs_for(learned_start(6), 4, 9)
    right = written(learned_start(9), weights, **arrays)
    assert_close(np.concatenate(in_the_predictor(predictor, {"data": arrays["data"][:3]}), axis=1), right[:3])


def test_an_output_for_the_last_step_is_that_of_the_whole_sequence_so_far(tmp_path):
    def network(length):
        return S.softmax(behind_an_image(length)[-1])

    predictor, weights, shapes = trained(network)
    arrays = inputs_for(network(6), 3, 9)
    right = [written(network(end), weights, **piece(arrays, 0, end)) for _, end in CUTS]
    assert_close(in_the_predictor(predictor, arrays), right)
    if EXPORTS:
        assert_close(File(predictor, tmp_path, shapes).outputs(arrays), right)


def test_only_the_first_piece_gives_the_image_s_own_step(tmp_path):
    def network(length):
        return S.stack(*behind_an_image(length), axis=1)

    predictor, weights, shapes = trained(network)
    arrays = inputs_for(network(6), 3, 9)
    assert_close(np.concatenate(in_the_predictor(predictor, arrays), axis=1), written(network(9), weights, **arrays))
    if EXPORTS:
        with refused("first piece", error=mxfix.ExportError):
            File(predictor, tmp_path, shapes)


def test_rows_can_be_chosen_anew_and_what_was_read_once_left_out():
    network = FORWARD["attention by a layer"]
    predictor, weights, _ = trained(network)
    arrays, kept = inputs_for(network(6), 2, 9, source=8), [1, 1, 0]
    _, states = predictor.step(None, **piece(arrays, 0, 4))
    states = {name: state[kept] for name, state in states.items()}
    before = {name: state.copy() for name, state in states.items()}
    right = written(network(9, 8), weights, **arrays)[kept, 4:]
    assert_close(predictor.step(states, arrays["data"][kept, 4:])[0], right)
    assert all(np.array_equal(states[name], before[name]) for name in before)
    another = Predictor(network(6), weights, trained_on=shapes_of(inputs_for(network(6), 4, 6)))
    assert_close(another.step(states, arrays["data"][kept, 4:])[0], right)
    with refused("source", "first piece", error=mxfix.MxfixError):
        predictor.step(states, data=arrays["data"][kept, 4:], source=(arrays["source"][kept] + 1) % VOCAB)


@exports
@pytest.mark.parametrize("name", ["an image in front of a loop", "relu_from_an_image", "first_step_apart"])
def test_a_row_of_a_file_begins_anew_from_zeros(name, tmp_path):
    network = STREAMS[name]
    predictor, weights, shapes = trained(network)
    file, arrays = File(predictor, tmp_path, shapes), inputs_for(network(6), 2, 9)
    _, states = file.step(file.zeros(2), **piece(arrays, 0, 4))
    for state, shape in zip(states.values(), file.states.values()):
        state.swapaxes(0, shape.index("batch"))[0] = 0
    (output,), _ = file.step(states, **piece(arrays, 4, 9))
    assert_close(output[0], written(network(5), weights, **piece(arrays, 4, 9))[0])
    assert_close(output[1], written(network(9), weights, **arrays)[1, 4:])


def test_outputs_that_are_listed_step_by_step_come_so_in_pieces(tmp_path):
    def network(length):
        return S.Group([S.softmax(step) for step in loops.run(cells.lstm, loops.steps_of(length))])

    predictor, weights, shapes = trained(network)
    data = draw(2, 12, 3)
    right = written(network(12), weights, data=data)
    assert_close([step for steps in in_the_predictor(predictor, {"data": data}) for step in steps], right[:9])
    if EXPORTS:
        file = File(predictor, tmp_path, shapes, fixed_length=True)
        first, states = file.step(file.zeros(2), data=data[:, :6])
        assert_close(first + file.step(states, data=data[:, 6:])[0], right)


def side_by_side(length, other=loops.SOURCE):
    words = S.Embedding(S.var("source"), input_dim=VOCAB, output_dim=3, name="embed")
    lasts = [gru(S.var("data"), length), gru(words, other, prefix="other_")]
    return S.concat(*[S.SequenceLast(S.swapaxes(each, 0, 1)) for each in lasts])


def test_the_caller_says_which_of_two_sequences_goes_on(tmp_path):
    predictor, weights, shapes = trained(side_by_side)
    arrays = inputs_for(side_by_side(6), 3, 9, source=7)
    right = written(side_by_side(9, 7), weights, **arrays)
    with refused("data", "source", "continued", error=mxfix.MxfixError):
        predictor.step(None, **arrays)
    assert_close(in_the_predictor(predictor, arrays, continued="data")[-1], right)
    _, states = predictor.step(None, data=arrays["data"], source=arrays["source"][:, :3], continued="source")
    assert_close(predictor.step(states, arrays["source"][:, 3:])[0], right)
    with refused("label", "data", error=mxfix.MxfixError):
        predictor.step(None, continued="label", **arrays)
    if EXPORTS:
        assert_close(File(predictor, tmp_path, shapes, continued="data").outputs(arrays)[-1], right)


def convolved(length):
    found = S.Convolution(S.swapaxes(S.var("data"), 1, 2), kernel=(3,), pad=(2,), num_filter=3, name="culprit")
    return gru(S.swapaxes(S.slice_axis(found, 2, 0, -2), 1, 2), length)


def attending(length):
    steps = gru(S.var("data"), length)
    return S.broadcast_mul(steps, S.softmax(steps, axis=1, name="culprit"))


def with_positions(length):
    table = S.slice_axis(S.var("table", shape=(1, 40, 3)), 1, 0, length, name="culprit")
    return gru(S.broadcast_add(S.var("data"), table), length)


def counting(length):
    def body(x, states):
        return S.broadcast_mul(x, states[0]), [states[0] + 1]

    return S.swapaxes(S.contrib.foreach(body, S.swapaxes(S.var("data"), 0, 1), [S.ones((1,))])[0], 0, 1)


def started_by_its_end(length):
    data = S.var("data")
    return gru(data, length, [S.SequenceLast(S.swapaxes(data, 0, 1))], prefix="culprit_")


def backward(length):
    return S.stack(*loops.run(cells.peepholes, loops.steps_of(length)[::-1], "culprit_")[::-1], axis=1)


def noisy(length):
    return gru(S.Dropout(S.var("data"), p=0.5, mode="always", name="culprit"), length)


def by_lengths(length):
    data = S.var("data")
    steps = S.swapaxes(gru(data, length), 0, 1)
    return S.SequenceMask(steps, S.ones_like(S.sum(S.zeros_like(data), axis=(1, 2))), True, name="culprit")


def ended_by_a_mark(length):
    data = S.var("data")
    return gru(S.concat(data, S.ones_like(S.slice_axis(data, 1, 0, 1)), dim=1, name="culprit"), length + 1)


def every_other_step(length):
    return S.slice(gru(S.var("data"), length), (None, None), (None, None), (None, 2), name="culprit")


REFUSED = {
    ended_by_a_mark: "pads|neighbouring",
    every_other_step: "neighbouring",
    convolved: "neighbouring",
    attending: "attends",
    with_positions: "position",
    counting: "count",
    started_by_its_end: "end of the sequence",
    backward: "backward",
    noisy: "random",
    by_lengths: "position",
    lambda length: S.max(gru(S.var("data"), length), axis=1, name="culprit"): "pools",
    lambda length: S.add_n(*loops.run(cells.gru, loops.steps_of(length)), name="culprit"): "pools",
    lambda length: mx.rnn.FusedRNNCell(3, bidirectional=True, prefix="culprit_").unroll(
        length, S.var("data"), merge_outputs=True
    )[0]: "backward",
}


@pytest.mark.parametrize(("network", "reason"), REFUSED.items())
def test_what_pieces_would_get_wrong_is_refused_by_its_operator(network, reason, tmp_path):
    predictor, _, shapes = trained(network)
    with refused(r"(culprit|_foreach)\w*", reason, error=mxfix.MxfixError):
        predictor.step(None, draw(2, 6, 3))
    assert predictor(draw(2, 6, 3)).size
    if EXPORTS:
        with refused(r"(culprit|_foreach)\w*", reason, error=mxfix.ExportError):
            File(predictor, tmp_path, shapes)
        assert not list(tmp_path.iterdir())


def test_a_loop_over_the_pixels_of_an_image_takes_only_whole_rows():
    pixels = S.swapaxes(S.reshape(S.var("data"), (0, 0, -1)), 1, 2)
    symbol = gru(pixels, 12)
    predictor = Predictor(symbol, weights_for(symbol, data=(2, 3, 3, 4)), trained_on={"data": (2, 3, 3, 4)})
    image = draw(2, 3, 3, 4)
    assert_close(predictor.step(None, image[:, :, :1])[0], predictor(image)[:, :4])
    with refused("axis 3", error=mxfix.ShapeError):
        predictor.step(None, image[..., :1])


def test_pieces_are_tried_against_one_call_in_case_the_table_is_wrong(monkeypatch, tmp_path):
    monkeypatch.setattr("mxfix.transforms.pieces.causality.mixes", lambda *_: False)
    predictor, _, shapes = trained(attending)
    with refused("trial", error=mxfix.MxfixError):
        predictor.step(None, draw(2, 6, 3))
    if EXPORTS:
        with refused("trial", error=mxfix.ExportError):
            File(predictor, tmp_path, shapes)


def test_bad_states_are_refused_and_change_nothing():
    predictor, weights, _ = trained(loops.projection)
    data = draw(2, 9, 3)
    _, states = predictor.step(None, data[:, :4])
    name = next(iter(states))
    for bad in [{}, {**states, name: states[name][:1]}, {**states, name: draw(2, 7)}, {**states, name: "text"}]:
        with refused("state|numbers|states", error=mxfix.ShapeError):
            predictor.step(bad, data[:, 4:])
    with refused("data", error=mxfix.ShapeError):
        predictor.step(states, data[:, 4])
    with pytest.raises(TypeError, match="states"):
        predictor.step(data)
    assert_close(predictor.step(states, data[:, 4:])[0], written(loops.projection(9), weights, data=data)[:, 4:])


def test_a_state_that_is_passed_by_name_starts_the_first_piece():
    def network(length):
        return gru(S.var("data"), length, [S.var("start")])

    weights = weights_for(network(6), data=(2, 6, 3), start=(2, 3))
    arrays = {"data": draw(2, 9, 3), "start": draw(2, 3)}
    outputs = in_the_predictor(Predictor(network(6), weights), arrays)
    assert_close(np.concatenate(outputs, axis=1), written(network(9), weights, **arrays))


def test_two_sequences_that_feed_one_rnn_operator_go_on_together(tmp_path):
    def network(length):
        both = S.concat(S.var("data"), S.expand_dims(S.var("mask"), 2), dim=2)
        return mx.rnn.FusedRNNCell(3, prefix="lstm_").unroll(length, both, merge_outputs=True)[0]

    predictor, weights, shapes = trained(network)
    arrays = inputs_for(network(6), 3, 9)
    right = written(network(9), weights, **arrays)
    assert_close(np.concatenate(in_the_predictor(predictor, arrays), axis=1), right)
    if EXPORTS:
        assert_close(np.concatenate(File(predictor, tmp_path, shapes).outputs(arrays), axis=1), right)


def test_a_table_that_all_rows_share_is_no_state_even_if_it_has_as_many_rows():
    def network(length):
        return S.dot(gru(S.var("data"), length), S.var("table"), transpose_b=True)

    shapes = {"data": (4, 6, 3), "table": (4, 3)}
    weights = weights_for(network(6), **shapes)
    predictor, data, table = Predictor(network(6), weights, trained_on=shapes), draw(4, 9, 3), draw(4, 3)
    _, states = predictor.step(None, data=data[:, :4], table=table)
    kept = [3, 3, 0, 1]
    output, _ = predictor.step({name: state[kept] for name, state in states.items()}, data=data[kept, 4:], table=table)
    assert_close(output, written(network(9), weights, data=data, table=table)[kept, 4:])


@exports
@pytest.mark.parametrize(
    "ending",
    [
        lambda steps, length: S.slice_axis(steps, 1, length - 1, length),
        lambda steps, length: S.swapaxes(S.Pooling(S.swapaxes(steps, 1, 2), kernel=(2,), stride=(2,)), 1, 2),
    ],
)
def test_pieces_of_one_fixed_length_may_name_their_last_step_or_be_pooled(ending, tmp_path):
    def network(length):
        return ending(fused(length), length)

    predictor, weights, shapes = trained(network)
    file, data = File(predictor, tmp_path, shapes, fixed_length=True), draw(2, 12, 3)
    _, states = file.step(file.zeros(2), data=data[:, :6])
    (output,), _ = file.step(states, data=data[:, 6:])
    assert_close(output, written(network(12), weights, data=data)[:, -output.shape[1] :])


@exports
def test_a_graph_of_one_step_keeps_its_state_variable(tmp_path):
    def network(length):
        cell = mx.rnn.FusedRNNCell(3, mode="gru", prefix="gru_")
        return cell.unroll(length, S.var("data"), [S.var("start")], merge_outputs=True)[0]

    weights, data = weights_for(network(1), data=(2, 1, 3), start=(1, 2, 3)), draw(2, 2, 3)
    file = File(Predictor(network(1), weights), tmp_path, {"data": (2, 1, 3)})
    _, states = file.step(file.zeros(2), data=data[:, :1])
    assert list(states) == ["start"]
    right = written(network(2), weights, data=data, start=np.zeros((1, 2, 3)))
    assert_close(file.step(states, data=data[:, 1:])[0][0], right[:, 1:])
