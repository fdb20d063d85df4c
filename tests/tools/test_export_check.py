"""The check of an export: what it catches, what it lets pass, and the user's own data."""

import copy
import io
import re
import zipfile

import mxnet as mx
import numpy as np
import pytest
from models import arrays, close, draw, needs, refused

import mxfix
from mxfix import cli, progress

pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = needs(1, 9)

from mxfix.conversion import translation  # noqa: E402
from mxfix.conversion.converters import CONVERTERS  # noqa: E402
from mxfix.conversion.model import OnnxModel  # noqa: E402

sym = mx.sym
X = sym.var("data")


@pytest.fixture
def export(tmp_path):
    def run(net, shape=(2, 6), weights=None, **options):
        path, shapes = tmp_path / "m.onnx", shape if isinstance(shape, dict) else {"data": shape}
        mxfix.Predictor(net, arrays(weights or {})).to_onnx(path, fixed_length=True, **options, **shapes)
        return onnxruntime.InferenceSession(str(path))

    return run


@pytest.fixture
def break_negative(monkeypatch):
    return lambda wrong: monkeypatch.setitem(CONVERTERS, "negative", lambda call: wrong(call.data))


WRONG_ONLY = {
    "below zero": lambda x: -x.then("Abs"),
    "above 100": lambda x: -x.then("Min", 100),
    "below -20": lambda x: -x.then("Max", -20),
    "at zero": lambda x: x.equals(0).where(1, -x),
}


@pytest.mark.parametrize("where", WRONG_ONLY)
def test_an_error_on_some_values_is_named_though_no_output_shows_it(export, break_negative, where):
    break_negative(WRONG_ONLY[where])
    with refused("layer 'inner'", "Nothing was written", error=mxfix.ExportError):
        export(sym.relu(sym.negative(sym.negative(X, name="inner"), name="outer") - 1e4))


@pytest.mark.parametrize("masked", [1, 5])
def test_masked_scores_do_not_set_the_tolerance(export, monkeypatch, masked):
    monkeypatch.setitem(CONVERTERS, "broadcast_add", lambda call: call.data * 1.01 + call.inputs[1])
    mask = np.float32([[-1e9] * masked + [0] * (6 - masked)])
    with refused("layer 'scores'", error=mxfix.ExportError):
        export(sym.broadcast_add(X, sym.var("mask"), name="scores"), weights={"mask": mask})


def test_a_tiny_output_is_held_to_its_own_scale(export, break_negative):
    break_negative(lambda x: x * -1.1)
    with refused("differs", error=mxfix.ExportError):
        export(sym.negative(X * 1e-12))


def test_a_class_is_not_close_to_its_neighbour(export, break_negative):
    break_negative(lambda x: 1 - x)
    with refused("differs", error=mxfix.ExportError):
        export(sym.negative(sym.argmax(X, axis=1) + 5000))


def test_a_detector_that_overlooks_classes_is_refused_though_it_finds_nothing_in_noise(export, monkeypatch):
    convert = CONVERTERS["_contrib_box_nms"]

    def without_classes(call):
        call.node.attrs["force_suppress"] = "True"
        converted = convert(call)
        del call.node.attrs["force_suppress"]
        return converted

    scores = sym.expand_dims(sym.sigmoid(X - 10), axis=2)
    classes, boxes = (sym.broadcast_add(scores * 0, sym.var(name)) for name in ("classes", "boxes"))
    net = sym.contrib.box_nms(sym.concat(classes, scores, boxes, dim=2), id_index=0, valid_thresh=0.01, name="nms")
    weights = {"classes": [[[0], [1]]], "boxes": [[[0, 0, 1, 1], [0, 0, 1, 0.9]]]}
    export(net, (2, 2), weights)
    monkeypatch.setitem(CONVERTERS, "_contrib_box_nms", without_classes)
    with refused("layer 'nms'", error=mxfix.ExportError):
        export(net, (2, 2), weights)


@pytest.mark.parametrize("head", [lambda x: x, lambda x: sym.argmax(x, axis=1), sym.softmax])
def test_an_error_that_lies_in_no_layer_shows_in_the_outputs(export, monkeypatch, head):
    compiled = translation.compiled
    monkeypatch.setattr(translation, "compiled", lambda *given: lambda x: [-each for each in compiled(*given)(x)])
    with refused("though each layer agrees", error=mxfix.ExportError):
        export(head(sym.dot(X, sym.var("w") * 2)), weights={"w": draw(6, 9)})


def chaotic():
    def step(x, state):
        state = sym.sin(sym.dot(state, sym.var("w")) * 4 + x)
        return state, state

    return sym.contrib.foreach(step, sym.tile(sym.expand_dims(X, 0), (60, 1, 1)), X)[1]


def masked_mean():
    mask = X > 0.9
    return sym.sum(X * mask, axis=1) / sym.sum(mask, axis=1)


GOOD = {
    "rows that are all padding": masked_mean,
    "a logarithm of negative numbers": lambda: sym.max(sym.relu(sym.log(X)), axis=1),
    "an overflow": lambda: sym.L2Normalization(sym.exp(X * 3)),
    "a chaotic loop": chaotic,
    "huge logits": lambda: sym.softmax(sym.dot(sym.tanh(X), sym.var("w")) * 1e-2 + 2e4),
    "a difference of large numbers": lambda: sym.exp(sym.tanh(X) + 12) - sym.exp(sym.tanh(X) + 12.001),
    "an order of near ties": lambda: sym.argsort(sym.tanh(sym.dot(X, sym.var("w")) * 1e-7 + 0.5)),
    "a long sort": lambda: sym.argsort(sym.broadcast_add(sym.expand_dims(X, 2), sym.var("many")).flatten()),
}


@pytest.mark.parametrize("name", GOOD)
def test_a_right_file_is_not_refused_for_the_inputs_that_the_check_chose(export, name):
    net, weights = GOOD[name](), {"w": draw(6, 6), "many": draw(1, 1, 5000)}
    assert export(net, weights={name: weights[name] for name in net.list_inputs() if name in weights}).get_outputs()


def test_ties_that_ordinary_data_has_and_that_mxnet_orders_otherwise_are_refused(export):
    with refused("layer 'order'", "equal values", error=mxfix.ExportError):
        export(sym.argsort(sym.relu(X), name="order"), (2, 100))


@pytest.mark.parametrize(("head", "width"), [(lambda x: x, 6), (sym.argsort, 30000)], ids=["plain", "ties"])
def test_a_file_that_differs_from_its_own_layers_is_refused(export, monkeypatch, head, width):
    write = OnnxModel.write

    def write_another(model, file):
        nodes = copy.deepcopy(model.nodes)
        for node in nodes if hasattr(file, "name") else ():
            node.op_type = node.op_type.replace("Tanh", "Neg")
        write(model._replace(nodes=nodes), file)

    assert export(head(sym.tanh(X)), (2, width)).get_outputs()
    monkeypatch.setattr(OnnxModel, "write", write_another)
    with refused("though each layer agrees", error=mxfix.ExportError):
        export(head(sym.tanh(X)), (2, width))


COUNT = sym.var("count", dtype="int32")
TRUSTED = {
    "lengths behind a stride": lambda: sym.SequenceMask(X, sym.floor((COUNT.astype("float32") - 3) / 2), True, axis=1),
    "the last of fewer steps": lambda: sym.SequenceLast(X, COUNT.astype("float32") - 2, True, axis=1),
    "places": lambda: sym.gather_nd(X, sym.stack(COUNT * 0, COUNT - 3)),
    "a divisor": lambda: sym.broadcast_div(X.astype("int32"), (COUNT - 4).reshape((0, 1, 1))),
    "a computed int64": lambda: sym.take(X, (COUNT.astype("int64") - 3).reshape(-1) * 1, axis=1),
}


@pytest.mark.parametrize("name", TRUSTED)
def test_the_check_finds_valid_values_for_what_mxnet_takes_on_trust(export, name):
    net, given = TRUSTED[name](), {"data": draw(2, 6, 3) * 9, "count": np.int32([5, 7])}
    session = export(net, {"data": (2, 6, 3), "count": (2,)})
    expected = net.eval(**{key: mx.nd.array(each, dtype=each.dtype) for key, each in given.items()})[0]
    close(session.run(None, given)[0], expected.asnumpy())


def test_weights_that_hold_nan_are_refused(export):
    with refused("no finite number", error=mxfix.ExportError):
        export(sym.dot(X, sym.var("w")), weights={"w": np.full((6, 2), np.nan)})


def test_a_network_that_draws_is_refused_without_moving_the_random_stream(export):
    mx.random.seed(1)
    expected = mx.nd.random.uniform(shape=3).asnumpy()
    mx.random.seed(1)
    with refused("noise draws random numbers", error=mxfix.ExportError):
        export(X + sym.random.normal_like(X, name="noise"))
    assert mx.nd.random.uniform(shape=3).asnumpy().tolist() == expected.tolist()


def test_what_mxnet_cannot_run_is_an_export_error(export):
    net = sym.take(sym.var("w"), sym.cast(X, "int32") + 1000, mode="raise")
    with refused("MXNet fails", error=mxfix.ExportError):
        export(net, weights={"w": draw(6, 2)})


def test_the_users_data_shows_an_error_that_no_drawn_input_does(export, break_negative):
    break_negative(lambda x: -x.then("Min", 1000))
    net, data = sym.negative(X, name="flip"), np.ones((20, 6))
    close(export(net, check_on={"data": data}).run(None, {"data": data.astype("float32")})[0], -data)
    data[-1, 2] = 2000
    with refused("layer 'flip'", "your data", "-1000 where MXNet gives -2000", error=mxfix.ExportError):
        export(net, check_on={"data": data})


def test_the_users_data_lets_a_network_pass_that_takes_no_drawn_input(export):
    net = sym.sqrt(X - 500)
    with refused("--check-on", error=mxfix.ExportError):
        export(net)
    assert export(net, check_on={"data": draw(3, 6) + 600}).get_outputs()


IDS, LENGTHS = np.ones((3, 6)), np.ones(3)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"data": IDS}, ["['data']", "'lengths'"]),
        ({"data": IDS, "lengths": LENGTHS, "label": IDS}, ["'label'"]),
        ({"data": IDS[0], "lengths": LENGTHS}, ["'data' of shape (6,)", "(batch, 6)"]),
        ({"data": IDS[:, :5], "lengths": LENGTHS}, ["(3, 5)", "(batch, 6)"]),
        ({"data": IDS, "lengths": LENGTHS[:2]}, ["(2,)", "batch=3"]),
        ({"data": IDS[:0], "lengths": LENGTHS[:0]}, ["empty"]),
        ({"data": IDS * 9, "lengths": LENGTHS}, ["word id 9"]),
        ({"data": IDS, "lengths": LENGTHS * 10**6}, ["length 1000000"]),
        ({"data": [["a"]], "lengths": LENGTHS}, ["not an array of numbers"]),
    ],
)
def test_data_that_does_not_fit_is_refused_by_name(export, tmp_path, data, words):
    steps = sym.Embedding(X, input_dim=4, output_dim=2, name="embed")
    net = sym.SequenceLast(steps, sym.var("lengths"), use_sequence_length=True, axis=1)
    with refused(*map(re.escape, words), error=ValueError):
        export(net, {"data": (2, 6), "lengths": (2,)}, {"embed_weight": draw(4, 2)}, check_on=data)
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    mx.model.save_checkpoint(
        "net", 0, sym.FullyConnected(X, num_hidden=2, no_bias=True, name="fc"), arrays({"fc_weight": draw(2, 6)}), {}
    )

    def run(*flags):
        code = cli.main(["export", "net-symbol.json", "--params", "net-0000.params", "--shape", "data=2,6", *flags])
        return code, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_the_command_reads_the_data_from_a_file(command, save):
    save("own.npz", data=draw(11, 6).astype(">f8", order="F"))
    code, printed = command("-o", "m.onnx", "--check-on", "own.npz")
    assert code == 0 and "and on own.npz" in printed
    assert command("-o", "own.npz", "--check-on", "own.npz")[0] == 2


def as_saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


def another_archive():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("data", "1,2,3")
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "word"),
    [
        (b"", "numpy.savez"),
        (as_saved(np.save, IDS), "numpy.savez"),
        (as_saved(np.savez, data=IDS)[:-30], "numpy.savez"),
        (as_saved(np.savez, data=np.array([{}])), "Object arrays"),
        (as_saved(np.savez, IDS), "arr_0"),
        (another_archive(), "not an array"),
    ],
    ids=["empty", "one array", "cut short", "pickled", "unnamed", "text"],
)
def test_a_file_of_another_kind_exits_with_2(command, tmp_path, content, word):
    (tmp_path / "own.npz").write_bytes(content)
    code, printed = command("-o", "m.onnx", "--check-on", "own.npz")
    assert code == 2 and word in printed and not (tmp_path / "m.onnx").exists()


def test_progress_is_shown_on_a_terminal_alone(command, monkeypatch):
    assert "layers" not in command("-o", "m.onnx")[1]
    monkeypatch.setattr(progress, "is_on_a_terminal", lambda: True)
    assert " layers" in command("-o", "m.onnx")[1]
