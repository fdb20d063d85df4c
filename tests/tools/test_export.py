"""Whole networks, exported and run in ONNX Runtime at sizes that the export's own check did not try."""

import mxnet as mx
import numpy as np
import pytest
from models import VOCAB, close, draw, needs, refused, words

import mxfix
from mxfix import cli

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = [needs(1, 9), pytest.mark.filterwarnings("ignore:NTC layout")]
sym, rnn = mx.sym, mx.rnn


def embedded(name="data"):
    return sym.Embedding(sym.var(name), input_dim=VOCAB, output_dim=4, name=f"{name}_embed")


def per_step(steps, width):
    scores = sym.FullyConnected(sym.reshape(steps, (-1, width)), num_hidden=VOCAB, name="out")
    return sym.SoftmaxOutput(scores, sym.reshape(sym.var("label"), (-1,)), name="softmax")


def language_model(length, begin_state=None):
    cells = rnn.SequentialRNNCell()
    for depth in range(3):
        cells.add(rnn.LSTMCell(5, prefix=f"lstm{depth}_"))
        cells.add(rnn.DropoutCell(0.3, prefix=f"drop{depth}_"))
    states = begin_state and cells.begin_state(func=begin_state)
    return per_step(cells.unroll(length, embedded(), states, merge_outputs=True)[0], 5)


def both_ways(cell, prefix=""):
    return rnn.BidirectionalCell(cell(3, prefix=f"{prefix}left_"), cell(3, prefix=f"{prefix}right_"))


def tagger(length):
    steps, _ = both_ways(rnn.GRUCell).unroll(length, embedded(), merge_outputs=True)
    return per_step(both_ways(rnn.RNNCell, "upper_").unroll(length, steps, merge_outputs=True)[0], 6)


def crnn(width):
    features = sym.Convolution(sym.var("data"), kernel=(3, 3), pad=(1, 1), num_filter=2, name="conv")
    features = sym.Pooling(sym.relu(sym.BatchNorm(features, name="norm")), kernel=(2, 2), stride=(2, 2))
    columns = [sym.flatten(column) for column in sym.split(features, num_outputs=width // 2, axis=3)]
    steps, _ = both_ways(rnn.LSTMCell).unroll(width // 2, columns, merge_outputs=True, layout="TNC")
    return sym.FullyConnected(steps, num_hidden=VOCAB, flatten=False, name="out")


def attention_classifier(length):
    steps, _ = rnn.GRUCell(5, prefix="gru_").unroll(length, embedded(), merge_outputs=True)
    scores = sym.FullyConnected(sym.tanh(steps), num_hidden=1, flatten=False, name="score")
    padding = sym.expand_dims(1 - (steps.get_internals()["data"] != 0), 2)
    summary = sym.batch_dot(sym.softmax(scores - 1e4 * padding, axis=1), steps, transpose_a=True)
    return sym.SoftmaxOutput(sym.FullyConnected(summary, num_hidden=3, name="out"), name="softmax")


def resnet(_length=None):
    def convolved(data, name, stride=1):
        data = sym.Convolution(data, kernel=(3, 3), pad=(1, 1), stride=(stride,) * 2, num_filter=4, name=name)
        return sym.BatchNorm(data, fix_gamma=stride == 1, name=f"{name}_norm")

    data = sym.relu(convolved(sym.var("data"), "stem"))
    data = sym.relu(data + convolved(sym.relu(convolved(data, "a1")), "a2"))
    data = sym.relu(convolved(data, "skip", 2) + convolved(sym.relu(convolved(data, "b1", 2)), "b2"))
    pooled = sym.Pooling(data, kernel=(7, 7), global_pool=True, pool_type="avg")
    return sym.SoftmaxOutput(sym.FullyConnected(pooled, num_hidden=5, name="out"), name="softmax")


def weights_for(symbol, **shapes):
    arguments, _, auxiliary = symbol.infer_shape_partial(**shapes)
    return {
        name: mx.nd.array(draw(*shape) * 0.7 + name.endswith("_var"))
        for name, shape in zip(symbol.list_arguments() + symbol.list_auxiliary_states(), arguments + auxiliary)
        if name not in shapes and "label" not in name and "begin_state" not in name
    }


def in_mxnet(symbol, weights, **inputs):
    """The oracle: the network as it is written for this length, in an ordinary executor."""
    shapes = {name: array.shape for name, array in inputs.items()}
    if "label" in symbol.list_arguments():
        shapes["label"] = shapes["data"]
    executor = symbol.simple_bind(mx.cpu(), "null", **shapes)
    for name, array in {**executor.arg_dict, **executor.aux_dict}.items():
        array[:] = inputs.get(name, weights.get(name, 0))
    return executor.forward()[0].asnumpy()


def described(tensors):
    return [(each.name, each.type, each.shape) for each in tensors]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture
def export(path):
    def run(symbol, shapes, **options):
        weights = weights_for(symbol, **shapes)
        difference = mxfix.Predictor(symbol, weights).to_onnx(path, **options, **shapes)
        assert 0 <= difference < 1e-4
        return onnxruntime.InferenceSession(str(path)), weights

    return run


@pytest.fixture
def command(tmp_path, path, capsys):
    """Saves a checkpoint and exports it. Gives the exit code, all that was printed, and the weights."""

    def run(symbol, shape, *flags, edit=None):
        weights = weights_for(symbol, data=shape)
        graph, params = tmp_path / "net-symbol.json", tmp_path / "net-0003.params"
        mx.model.save_checkpoint(str(tmp_path / "net"), 3, symbol, weights, {})
        if edit:
            graph.write_text(edit(graph.read_text()))
        shape = "data=" + ",".join(map(str, shape))
        code = cli.main(["export", str(graph), "--params", str(params), "--shape", shape, "-o", str(path), *flags])
        return code, "".join(capsys.readouterr()), weights

    return run


def operators(path):
    return [node.op_type for node in onnx.load(str(path)).graph.node]


@pytest.mark.parametrize(
    ("network", "loops"),
    [(language_model, {"LSTM": 3}), (tagger, {"GRU": 2, "RNN": 2}), (attention_classifier, {"GRU": 1})],
)
def test_a_network_of_words_runs_at_any_batch_size_and_length(export, path, network, loops):
    session, weights = export(network(6), {"data": (4, 6)})
    assert described(session.get_inputs()) == [("data", "tensor(int64)", ["batch", "length"])]
    assert {op: operators(path).count(op) for op in loops} == loops
    onnx.checker.check_model(str(path), full_check=True)
    assert [each.name for each in onnx.load(str(path)).graph.input] == ["data"]
    for ids in (words(5, 2), words(2, 13) - 1):  # -1 is the usual padding
        close(session.run(None, {"data": ids})[0], in_mxnet(network(ids.shape[1]), weights, data=ids))


@pytest.mark.parametrize("loss", ["ctc_loss", "WarpCTC"])
def test_a_crnn_loses_its_ctc_head_and_reads_any_width(command, path, loss):
    if loss == "ctc_loss":
        predictions = sym.BlockGrad(sym.softmax(crnn(10)))
        scores = predictions.get_internals()["out_output"]
        trained = sym.Group([predictions, sym.MakeLoss(sym.ctc_loss(scores, sym.var("ctc_label", shape=(2, 3))))])
    else:
        trained = sym.SoftmaxOutput(sym.reshape(crnn(10), (-1, VOCAB)), name="ctc")
    code, printed, weights = command(trained, (2, 1, 4, 10), edit=lambda text: text.replace("SoftmaxOutput", loss))
    assert code == 0, printed
    session = onnxruntime.InferenceSession(str(path))
    assert described(session.get_inputs()) == [("data", "tensor(float)", ["batch", 1, 4, "length"])]
    image = draw(5, 1, 4, 26)
    [result] = session.run(None, {"data": image})
    close(result.reshape(13, 5, VOCAB), in_mxnet(sym.softmax(crnn(26)), weights, data=image))


def test_a_resnet_takes_images_of_any_size(export):
    session, weights = export(resnet(), {"data": (2, 3, 8, 8)})
    assert described(session.get_inputs()) == [("data", "tensor(float)", ["batch", 3, "height", "width"])]
    assert described(session.get_outputs()) == [("softmax_output", "tensor(float)", ["batch", 5])]
    image = draw(5, 3, 11, 6)
    close(session.run(None, {"data": image})[0], in_mxnet(resnet(), weights, data=image))


def test_a_classifier_for_one_image_size_needs_no_flag(export):
    features = sym.Convolution(sym.var("data"), kernel=(3, 3), num_filter=2, name="conv")
    session, _ = export(sym.FullyConnected(features, num_hidden=3, name="out"), {"data": (2, 1, 6, 6)})
    assert session.get_inputs()[0].shape == ["batch", 1, 6, 6]


@pytest.mark.parametrize("mode", ["lstm", "gru", "rnn_tanh", "rnn_relu"])
@pytest.mark.parametrize("bidirectional", [False, True])
def test_a_fused_cell_of_three_layers(export, mode, bidirectional):
    def network(length):
        cell = rnn.FusedRNNCell(3, num_layers=3, mode=mode, bidirectional=bidirectional, dropout=0.2, prefix="rnn_")
        return cell.unroll(length, sym.var("data"), layout="TNC", merge_outputs=True)[0]

    session, weights = export(network(5), {"data": (5, 2, 4)})
    assert session.get_inputs()[0].shape == ["length", "batch", 4]
    x = draw(9, 4, 4)
    close(session.run(None, {"data": x})[0], in_mxnet(network(9), weights, data=x))


def test_a_gluon_export(tmp_path, path):
    net = mx.gluon.nn.HybridSequential()
    net.add(mx.gluon.nn.Embedding(VOCAB, 4), mx.gluon.rnn.GRU(3, num_layers=3, layout="NTC", bidirectional=True))
    net.add(mx.gluon.nn.Dense(2, flatten=False))
    net.initialize(mx.init.Uniform(0.7))
    net.hybridize()
    ids = words(5, 7)
    expected = net(mx.nd.array(ids)).asnumpy()
    net.export(str(tmp_path / "net"))
    mxfix.Predictor.load(str(tmp_path / "net"), 0).to_onnx(path, data=(2, 4))
    close(onnxruntime.InferenceSession(str(path)).run(None, {"data": ids})[0], expected)


def step_by_step(session, ids, **others):
    states = {
        each.name: np.zeros([len(ids) if size == "batch" else size for size in each.shape], "float32")
        for each in session.get_inputs()[1 + len(others) :]
    }
    wanted, steps = ["softmax_output", *(f"{name}_final" for name in states)], []
    for column in ids.T:
        step, *finals = session.run(wanted, {"data": column[:, None], **others, **states})
        states = dict(zip(states, finals))
        steps.append(step)
    return np.stack(steps, 1).reshape(-1, VOCAB)


def fused_language_model(length, begin_state=None):
    cell = rnn.FusedRNNCell(5, num_layers=2, prefix="lstm_")
    states = begin_state and cell.begin_state(func=begin_state)
    return per_step(cell.unroll(length, embedded(), states, merge_outputs=True)[0], 5)


@pytest.mark.parametrize("network", [language_model, fused_language_model])
@pytest.mark.parametrize("begin_state", [None, sym.Variable], ids=["from zeros", "from variables"])
def test_with_states_a_sequence_runs_step_by_step(export, network, begin_state):
    session, weights = export(network(6, begin_state), {"data": (4, 6)}, states=True)
    states = [each.name for each in session.get_inputs()[1:]]
    assert len(states) == (6 if network is language_model else 2)
    if begin_state:
        assert set(states) <= set(network(6, begin_state).list_arguments())
    ids = words(2, 7)
    close(step_by_step(session, ids), in_mxnet(network(7), weights, data=ids))


def test_a_decoder_goes_on_from_its_state_and_starts_from_its_encoder(export):
    def network(length):
        _, summary = rnn.LSTMCell(5, prefix="encoder_").unroll(4, embedded("source"), merge_outputs=True)
        steps, _ = rnn.LSTMCell(5, prefix="decoder_").unroll(length, embedded(), summary, merge_outputs=True)
        return per_step(steps, 5)

    session, weights = export(network(6), {"data": (3, 6), "source": (3, 4)}, states=True)
    ids, source = words(2, 7), words(2, 4, seed=1)
    close(step_by_step(session, ids, source=source), in_mxnet(network(7), weights, data=ids, source=source))


def test_a_state_that_is_made_from_the_sequence_itself_is_refused(export):
    steps = embedded()
    start = sym.expand_dims(sym.mean(steps, axis=1), 0)
    net = sym.RNN(steps.swapaxes(0, 1), sym.var("weights"), start, state_size=4, num_layers=1, mode="gru")
    with refused("piece by piece", "pools", error=mxfix.ExportError):
        export(net, {"data": (3, 6)}, states=True)


def test_a_graph_of_one_step_takes_its_states_and_gives_those_that_it_lists(export):
    cell = rnn.LSTMCell(5, prefix="lstm_")
    _, states = cell(sym.flatten(embedded()), cell.begin_state(func=sym.Variable))
    session, _ = export(sym.Group(states), {"data": (1, 1)}, states=True)
    assert [each.shape for each in session.get_inputs()] == [["batch", 1], ["batch", 5], ["batch", 5]]
    assert [each.shape for each in session.get_outputs()] == [["batch", 5], ["batch", 5]]


def test_without_the_flag_state_variables_start_at_zero(export):
    session, weights = export(language_model(6, sym.Variable), {"data": (4, 6)})
    ids = words(2, 7)
    close(session.run(None, {"data": ids})[0], in_mxnet(language_model(7), weights, data=ids))


def test_a_graph_without_states_has_none_to_expose(export, path):
    with refused("no state", error=mxfix.ExportError):
        export(resnet(), {"data": (2, 3, 8, 8)}, states=True)
    assert not path.exists()


def test_lengths_and_masks_are_inputs_that_keep_their_names(export):
    def network(length):
        steps, _ = rnn.GRUCell(3, prefix="gru_").unroll(length, embedded("text"), merge_outputs=True)
        steps = sym.broadcast_mul(steps, sym.expand_dims(sym.var("mask"), 2))
        return sym.SequenceLast(steps, sym.var("lengths"), use_sequence_length=True, axis=1)

    session, weights = export(network(5), {"text": (2, 5), "mask": (2, 5), "lengths": (2,)})
    assert described(session.get_inputs()) == [
        ("text", "tensor(int64)", ["batch", "length"]),
        ("mask", "tensor(float)", ["batch", "length"]),
        ("lengths", "tensor(float)", ["batch"]),
    ]
    inputs = {"text": words(4, 9), "mask": draw(4, 9), "lengths": np.array([1, 9, 4, 6], "float32")}
    close(session.run(None, inputs)[0], in_mxnet(network(9), weights, **inputs))


def test_an_input_that_all_rows_share_keeps_its_shape(export):
    net = sym.softmax(sym.broadcast_div(embedded(), sym.var("temperature")))
    session, _ = export(net, {"data": (2, 5), "temperature": (1,)})
    assert {each.name: each.shape for each in session.get_inputs()} == {"data": ["batch", "length"], "temperature": [1]}


def test_an_input_with_real_numbers_beside_its_ids_keeps_its_type(export):
    ids, amounts = sym.split(sym.var("data"), num_outputs=2, axis=2)
    net = sym.broadcast_mul(sym.Embedding(sym.reshape(ids, (0, 0)), input_dim=VOCAB, output_dim=4, name="e"), amounts)
    session, weights = export(net, {"data": (2, 5, 2)})
    x = np.stack([words(3, 4), draw(3, 4)], 2).astype("float32")
    close(session.run(None, {"data": x})[0], in_mxnet(net, weights, data=x))


TABLE = sym.var("data")


def columns(begin, end):
    return sym.slice_axis(TABLE, axis=1, begin=begin, end=end)


@pytest.mark.parametrize(
    ("ids", "beside", "dtype"),
    [
        (lambda: columns(0, 1), lambda _: sym.clip(columns(1, 3), -3, 3), "float"),
        (lambda: columns(0, 1), lambda _: TABLE != 0, "float"),
        (lambda: columns(0, 1), lambda ids: sym.concat(ids, columns(2, 3)) > 0, "float"),
        (lambda: TABLE + 0.5, lambda ids: sym.ones_like(ids), "float"),
        (lambda: columns(0, 1), lambda ids: ids != 0, "int64"),
        (lambda: TABLE - 1, lambda ids: ids.swapaxes(0, 1).swapaxes(0, 1) > 0, "int64"),
    ],
)
def test_an_input_becomes_int64_only_if_all_that_is_read_of_it_is_ids(export, ids, beside, dtype):
    ids = ids()
    vectors = sym.Embedding(ids, input_dim=VOCAB, output_dim=2, name="embed")
    net = sym.broadcast_add(vectors.sum(axis=1), beside(ids).sum(axis=1, keepdims=True))
    assert export(net, {"data": (4, 3)}, fixed_length=True)[0].get_inputs()[0].type == f"tensor({dtype})"


@pytest.mark.parametrize("states", [False, True])
def test_a_first_state_whose_shape_is_named_stays_an_input(export, states):
    def network(length):
        return rnn.GRUCell(4, prefix="gru_").unroll(length, sym.var("data"), [sym.var("image")], merge_outputs=True)[0]

    session, weights = export(network(6), {"data": (4, 6, 3), "image": (4, 4)}, states=states)
    inputs = {"data": draw(2, 9, 3), "image": draw(2, 4)}
    close(session.run(None, inputs)[0], in_mxnet(network(9), weights, **inputs))


def test_real_columns_that_only_reach_an_output_stay_real(export):
    vectors = sym.flatten(sym.Embedding(columns(0, 1), input_dim=VOCAB, output_dim=2, name="embed"))
    session, _ = export(sym.concat(vectors, columns(1, 3)), {"data": (4, 3)}, fixed_length=True)
    assert session.run(None, {"data": np.float32([[1, 0.25, 0.75]])})[0][0, 2:].tolist() == [0.25, 0.75]


@pytest.mark.parametrize(("fixed", "rows"), [(False, "rows"), (True, 20)])
def test_an_input_with_rows_of_its_own_does_not_follow_the_batch(export, fixed, rows):
    users, items = (sym.FullyConnected(sym.var(name), num_hidden=3, name=f"{name}_fc") for name in ("users", "items"))
    session, _ = export(
        sym.dot(users, items, transpose_b=True), {"users": (2, 8), "items": (20, 8)}, fixed_length=fixed
    )
    assert [each.shape for each in session.get_inputs()] == [["batch", 8], [rows, 8]]


def test_an_image_that_is_split_by_colour_keeps_a_free_size(export):
    net = sym.concat(*list(sym.split(sym.var("data"), num_outputs=3))[::-1])
    net = sym.Convolution(net, kernel=(3, 3), num_filter=2, name="conv")
    (session, weights), image = export(net, {"data": (1, 3, 32, 32)}), draw(2, 3, 9, 11)
    close(session.run(None, {"data": image})[0], in_mxnet(net, weights, data=image))


def test_a_squeeze_without_an_axis_fixes_the_sizes_that_it_could_take_out(command):
    net = sym.sum(sym.squeeze(sym.var("data"), name="drop"), axis=0).reshape((1, -1))
    code, printed, _ = command(net, (2, 1, 4))
    assert code == 1 and "drop names no axis" in printed
    assert "data: float32 (2, 1, 4)" in command(net, (2, 1, 4), "--fixed-length")[1]


def test_a_network_that_was_traced_on_one_row_and_reads_its_first_takes_more(export):
    data = sym.var("data")
    session, _ = export(sym.broadcast_add(data, sym.slice_axis(data, 0, 0, 1) * 0), {"data": (1, 5)})
    assert session.get_inputs()[0].shape[0] == "batch"


def test_a_stored_array_whose_shape_is_named_becomes_an_input(path):
    net = sym.broadcast_mul(sym.var("data"), sym.var("scale"))
    mxfix.Predictor(net, {"scale": draw(1, 3)}).to_onnx(path, data=(4, 3), scale=(1, 3))
    x, scale = draw(5, 3), draw(1, 3) + 1
    close(onnxruntime.InferenceSession(str(path)).run(None, {"data": x, "scale": scale})[0], x * scale)


def test_a_weight_that_is_stored_unchanged_keeps_its_name(export, path):
    steps = sym.FullyConnected(embedded(), sym.Dropout(sym.var("kept", shape=(3, 4))), num_hidden=3, flatten=False)
    _, weights = export(sym.LayerNorm(sym.BatchNorm(steps, axis=2, fix_gamma=False)), {"data": (2, 5)})
    stored = {each.name: onnx.numpy_helper.to_array(each) for each in onnx.load(str(path)).graph.initializer}
    assert len(weights) == 9 and all((stored[name] == array.asnumpy()).all() for name, array in weights.items())


def test_an_image_size_that_is_in_doubt_is_fixed_or_freed_only_when_asked(command):
    net = sym.contrib.BilinearResize2D(
        sym.Convolution(sym.var("data"), kernel=(1, 1), num_filter=2), height=16, width=16, name="up"
    )
    code, printed, _ = command(net, (2, 3, 8, 8))
    assert code == 1 and "image size" in printed and "--fixed-length" in printed and "--length-free up" in printed
    assert "(batch, 3, 8, 8)" in command(net, (2, 3, 8, 8), "--fixed-length")[1]
    assert "(batch, 3, height, width)" in command(net, (2, 3, 8, 8), "--length-free", "up")[1]


def test_a_window_that_just_covers_the_image_fixes_its_size_unasked(command):
    net = sym.flatten(sym.Pooling(sym.var("data"), kernel=(8, 8), pool_type="avg"))
    assert ", 8, 8)" in command(net, (2, 3, 8, 8))[1]


def test_the_command_prints_the_interface_and_the_largest_difference(command):
    code, printed, _ = command(language_model(6), (4, 6), "--shape", "label=4,6")
    assert code == 0
    assert "data: int64 (batch, length)" in printed and "softmax_output: float32 (batch*length, 12)" in printed
    assert "at batch 1, 3 and length 1, 6, 10." in printed
    assert 0 <= float(printed.rpartition("largest difference is ")[2].rstrip(".\n")) < 1e-5


def flattened(length):
    steps, _ = rnn.LSTMCell(3, prefix="lstm_").unroll(length, embedded(), merge_outputs=True)
    return sym.FullyConnected(steps, num_hidden=2, name="over_all_steps")


def flattened_without_a_loop(_length):
    return sym.FullyConnected(embedded(), num_hidden=2, name="over_all_steps")


@pytest.mark.parametrize("network", [flattened, flattened_without_a_loop])
def test_a_length_that_cannot_be_freed_is_refused_or_else_fixed(command, path, network):
    code, printed, _ = command(network(6), (4, 6))
    assert code == 1 and "over_all_steps" in printed and "--fixed-length" in printed and not path.exists()
    code, printed, weights = command(network(6), (4, 6), "--fixed-length")
    assert code == 0 and "data: int64 (batch, 6)" in printed
    assert ("LSTM" in operators(path)) == (network is flattened)
    ids = words(5, 6)
    close(onnxruntime.InferenceSession(str(path)).run(None, {"data": ids})[0], in_mxnet(network(6), weights, data=ids))


def test_all_operators_without_a_converter_are_named_at_once(command, path):
    net = sym.gammaln(sym.erfinv(sym.erfinv(embedded(), name="first")), name="last")
    code, printed, _ = command(sym.Dropout(net, mode="always", name="noisy"), (2, 3))
    assert code == 1 and not path.exists()
    assert "erfinv (first and 1 more)" in printed and "gammaln (last)" in printed and "mode=always" in printed


def test_a_file_that_computes_something_else_is_not_written(command, path, monkeypatch):
    from mxfix.conversion.converters import recurrent

    monkeypatch.setitem(recurrent._MODES, "lstm", recurrent._MODES["lstm"]._replace(gates=(0, 1, 2, 3)))
    path.write_text("the earlier export")
    code, printed, _ = command(language_model(6), (4, 6))
    assert code == 1 and "layer 'lstm0' (RNN) differs" in printed
    assert path.read_text() == "the earlier export"
    assert sorted(each.name for each in path.parent.iterdir()) == ["model.onnx", "net-0003.params", "net-symbol.json"]


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        (["--shape", "text=4,6"], "'text'"),
        (["--tolerance", "nan"], "tolerance"),
        (["--layer", "nowhere"], "nowhere"),
        (["-o", "no/such/folder/m.onnx"], "no/such/folder"),
        (["-o", "net-0003.params"], "destroy"),
    ],
)
def test_bad_arguments_exit_with_2(command, path, monkeypatch, flags, word):
    monkeypatch.chdir(path.parent)
    code, printed, _ = command(flattened(3), (4, 3), *flags)
    assert code == 2 and word in printed and not path.exists()


def test_the_buckets_of_a_checkpoint_show_that_a_constant_is_the_length(tmp_path, path):
    def network(length):
        steps, _ = rnn.LSTMCell(3, prefix="lstm_").unroll(length, embedded(), merge_outputs=True)
        return sym.FullyConnected(sym.sum(steps, axis=1) / length, num_hidden=2, name="out")

    weights = weights_for(network(7), data=(2, 7))
    mxfix.Predictor({5: network(5), 7: network(7)}, weights).to_onnx(path, data=(2, 7))
    ids = words(4, 13)
    close(onnxruntime.InferenceSession(str(path)).run(None, {"data": ids})[0], in_mxnet(network(13), weights, data=ids))


def test_any_bucket_without_a_loop_can_be_named_with_its_own_shape(tmp_path, path):
    def network(length):
        return sym.sum(embedded(), axis=1) / (length + 1)

    weights, prefix = weights_for(network(7), data=(2, 7)), str(tmp_path / "net")
    mx.nd.save(f"{prefix}-0001.params", {f"arg:{name}": array for name, array in weights.items()})
    mx.nd.save(f"{prefix}.buckets", mx.nd.array([3, 6, 7], dtype="int32"))
    for length in (3, 6, 7):
        network(length).save(f"{prefix}-{length}-symbol.json")
    files = [f"{prefix}-6-symbol.json", "--params", f"{prefix}-0001.params"]
    assert cli.main(["export", *files, "--shape", "data=2,6", "-o", str(path)]) == 0
    ids = words(4, 13)
    close(onnxruntime.InferenceSession(str(path)).run(None, {"data": ids})[0], in_mxnet(network(13), weights, data=ids))


def test_a_mean_over_vectors_by_the_trained_length_is_refused(command, path):
    code, printed, _ = command(sym.sum(sym.var("data"), axis=1) / 7, (2, 7, 3))
    assert (code, path.exists()) == (1, False)
    assert "--fixed-length" in printed
