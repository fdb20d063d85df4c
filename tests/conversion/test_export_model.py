"""`mx.onnx.export_model`."""

import mxnet as mx
import numpy as np
import pytest
from models import arrays, close, dense, draw, mends, needs, refused, run_code

import mxfix

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = needs(1, 9)


@pytest.fixture
def exported(tmp_path):
    def run(symbol, weights, x, **options):
        path = mx.onnx.export_model(symbol, weights, [x.shape], [x.dtype], str(tmp_path / "m.onnx"), **options)
        return onnxruntime.InferenceSession(path).run(None, {"data": x})[0]

    return run


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


@mends("export_model", "export_model_")
def test_a_file_loads_under_both_names_of_the_function(tmp_path):
    steps, x = mx.sym.split(mx.sym.var("data"), num_outputs=3, axis=1), np.arange(24, dtype="float32").reshape(2, 3, 4)
    net = mx.sym.mean(steps[0] + steps[2], axis=2)
    for export in (mx.onnx.export_model, mx.contrib.onnx.export_model):
        path = export(net, {}, input_shape=[x.shape], input_type=np.float32, onnx_file_path=str(tmp_path / "m.onnx"))
        assert onnxruntime.InferenceSession(path).run(None, {"data": x})[0].tolist() == [[11], [35]]


@mends("export_model")
@pytest.mark.parametrize(
    ("loss", "predicts"),
    [
        (lambda scores: mx.sym.SoftmaxOutput(scores, name="softmax"), softmax),
        (lambda scores: mx.sym.SoftmaxOutput(scores, mx.sym.var("y").reshape((-1,))), softmax),
        (lambda scores: mx.sym.LinearRegressionOutput(scores, mx.sym.var("y")), lambda x: x),
        (lambda scores: mx.sym.Group([scores, mx.sym.MakeLoss(abs(scores - mx.sym.var("y")))]), lambda x: x),
        (lambda scores: mx.sym.LogisticRegressionOutput(scores, name="out"), lambda x: 1 / (1 + np.exp(-x))),
    ],
)
def test_a_checkpoint_may_still_have_its_loss(exported, tmp_path, loss, predicts):
    x, weight = draw(2, 4), draw(3, 4)
    prefix = str(tmp_path / "net")
    mx.model.save_checkpoint(prefix, 1, loss(dense(mx.sym.var("data"), width=3)), arrays({"fc_weight": weight}), {})
    close(exported(f"{prefix}-symbol.json", f"{prefix}-0001.params", x), predicts(x @ weight.T))


def test_a_label_that_was_given_a_shape_stays_an_input_where_stock_can_convert_the_loss(tmp_path):
    net = mx.sym.SoftmaxOutput(mx.sym.var("data"), mx.sym.var("y"), name="out")
    path = mx.onnx.export_model(net, {}, [(2, 3), (2,)], np.float32, str(tmp_path / "m.onnx"))
    assert [each.name for each in onnx.load(path).graph.input] == ["data", "y"]


def test_free_shapes_follow_their_inputs_when_a_label_is_cut(tmp_path):
    first = mx.sym.LinearRegressionOutput(mx.sym.var("left"), mx.sym.var("y"), name="first")
    net = mx.sym.Group([first, mx.sym.relu(mx.sym.var("right"), name="second")])
    options = {"dynamic": True, "dynamic_input_shapes": [(None, 3), (None, 3), (None, 5)]}
    path = mx.onnx.export_model(net, {}, [(2, 3), (2, 3), (2, 5)], np.float32, str(tmp_path / "m.onnx"), **options)
    inputs = onnxruntime.InferenceSession(path).get_inputs()
    assert [(each.name, each.shape) for each in inputs] == [("left", [None, 3]), ("right", [None, 5])]


@mends("export_model")
def test_defaults_and_flags_mean_what_they_mean_to_the_operators(exported):
    x, weight = draw(2, 3, 4, 4), draw(5, 3)
    pooled = mx.sym.Pooling(mx.sym.var("data"), kernel=(1, 1), pool_type="avg", global_pool=1)
    close(exported(dense(pooled, width=5), arrays({"fc_weight": weight}), x), x.mean((2, 3)) @ weight.T)


def test_half_precision_constants_keep_their_values(exported):
    data = mx.sym.var("data")
    x = np.array([[1, -2, 8]], "float16")
    assert exported(mx.sym.clip(data * 0.5, -0.25, 3) + mx.sym.ones_like(data), {}, x).tolist() == [[1.5, 0.75, 4]]


X = mx.sym.var("data")
WRONG_ON_STOCK = {
    "fix_gamma": lambda: mx.sym.BatchNorm(X),
    "exclude": lambda: mx.sym.sum(X, axis=1, exclude=True, keepdims=True),
    "prelu": lambda: mx.sym.LeakyReLU(X, act_type="prelu"),
    "further outputs": lambda: mx.sym.BatchNorm(X, output_mean_var=True)[0],
    "two layers of one name": lambda: mx.sym.relu(-mx.sym.tanh(X, name="same"), name="same"),
}


@pytest.mark.parametrize("name", WRONG_ON_STOCK)
def test_the_file_computes_what_mxnet_does(exported, name):
    net, x = WRONG_ON_STOCK[name](), draw(1, 4, 4, 4)
    weights = arrays({each: [2, 3, 4, 5] for each in net.list_inputs() if each != "data"})
    given = {**weights, "data": mx.nd.array(x)}
    close(exported(net, [weights, {}], x), net.bind(mx.cpu(), given, aux_states=given).forward()[0].asnumpy())


def test_it_reads_the_files_that_were_named(exported, tmp_path):
    x, best = draw(2, 4), draw(3, 4)
    mx.model.save_checkpoint(str(tmp_path / "net"), 0, dense(X, width=3), arrays({"fc_weight": -best}), {})
    mx.nd.save(str(tmp_path / "my-best.params"), arrays({"arg:fc_weight": best}))
    close(exported(str(tmp_path / "net-symbol.json"), str(tmp_path / "my-best.params"), x), x @ best.T)


def test_inputs_keep_their_types_and_outputs_mxnets_names_and_order(tmp_path):
    vectors = mx.sym.Embedding(X, input_dim=5, output_dim=4, name="embed")
    steps = mx.sym.RNN(vectors, state_size=2, num_layers=1, mode="lstm", state_outputs=True, name="lstm")
    net = mx.sym.Group([mx.sym.split(steps[0], num_outputs=2, axis=2, name="half")[1], steps, vectors])
    weights = arrays({"embed_weight": draw(5, 4), "lstm_parameters": draw(64)})
    shapes = [(3, 2), (1, 2, 2), (1, 2, 2)]
    path = mx.onnx.export_model(net, weights, shapes, np.float32, tmp_path / "m.onnx", run_shape_inference=True)
    session = onnxruntime.InferenceSession(str(path))
    assert [(each.name, each.type) for each in session.get_inputs()] == [
        (name, "tensor(float)") for name in ("data", "lstm_state", "lstm_state_cell")
    ]
    assert [each.name for each in session.get_outputs()] == ["embed", "lstm", "lstm1", "lstm2", "half1"]
    assert onnx.load(str(path)).graph.value_info


def test_zeros_of_the_batchs_size_follow_a_dynamic_batch(tmp_path):
    net = mx.sym.concat(mx.sym.var("data", shape=(1, 3)), mx.sym.ones((0, 2)))
    path = mx.onnx.export_model(net, {}, [(1, 3)], np.float32, str(tmp_path / "m.onnx"), dynamic=True)
    x = draw(7, 3)
    close(onnxruntime.InferenceSession(path).run(None, {"data": x})[0], np.hstack([x, np.ones((7, 2))]))


def test_a_squeeze_at_the_end_follows_a_dynamic_batch(tmp_path):
    path = mx.onnx.export_model(mx.sym.squeeze(X), {}, [(1, 3, 1)], np.float32, str(tmp_path / "m.onnx"), dynamic=True)
    run = onnxruntime.InferenceSession(path).run
    assert [run(None, {"data": draw(rows, 3, 1)})[0].shape for rows in (1, 5)] == [(3,), (5, 3)]


def test_the_weights_of_an_rnn_may_be_an_input(tmp_path):
    net = mx.sym.RNN(X, mx.sym.var("flat"), mx.sym.var("state"), state_size=2, num_layers=1, mode="gru")
    given = {"data": draw(3, 2, 4), "flat": draw(48), "state": draw(1, 2, 2)}
    path = mx.onnx.export_model(net, {}, [each.shape for each in given.values()], np.float32, str(tmp_path / "m.onnx"))
    close(onnxruntime.InferenceSession(path).run(None, given)[0], net.eval(**arrays(given))[0].asnumpy())


def test_a_wrong_file_is_not_written(exported, monkeypatch, tmp_path):
    from mxfix.conversion.converters import CONVERTERS

    monkeypatch.setitem(CONVERTERS, "relu", lambda call: call.data)
    with refused("layer 'act'", error=mxfix.ExportError):
        exported(mx.sym.relu(X, name="act"), {}, draw(2, 3))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("net", "shapes", "word", "error"),
    [
        (lambda: mx.sym.gammaln(X), [(2, 3)], "gammaln", AttributeError),
        (lambda: X + mx.sym.var("other"), [(2, 3)], "other", IndexError),
        (lambda: X + mx.sym.var("other"), [(2, 3), (2, 4)], "objects", mx.base.MXNetError),
        (lambda: X + 1, (2, 3), "in_shapes", TypeError),
    ],
)
def test_a_refusal_is_also_the_error_that_stock_raises(tmp_path, net, shapes, word, error):
    with pytest.raises(mxfix.ExportError, match=word) as caught:
        mx.onnx.export_model(net(), {}, shapes, np.float32, str(tmp_path / "m.onnx"))
    assert isinstance(caught.value, error)


def test_a_network_that_draws_is_exported_without_moving_the_random_stream(exported):
    mx.random.seed(1)
    expected = mx.nd.random.uniform(shape=3).asnumpy()
    mx.random.seed(1)
    assert 0.9 < exported(X + mx.sym.random.normal_like(X), {}, np.zeros((50, 50), "float32")).std() < 1.1
    assert mx.nd.random.uniform(shape=3).asnumpy().tolist() == expected.tolist()


def test_a_type_that_the_cpu_cannot_run_is_written_all_the_same(tmp_path):
    weights = {"fc_weight": mx.nd.array(draw(3, 4), dtype="float16")}
    path = mx.onnx.export_model(dense(X, width=3), weights, [(2, 4)], np.float16, str(tmp_path / "m.onnx"))
    x = draw(2, 4).astype("float16")
    found = onnxruntime.InferenceSession(path).run(None, {"data": x})[0]
    np.testing.assert_allclose(found, x @ weights["fc_weight"].asnumpy().T, atol=1e-2)


def test_it_needs_no_runtime_and_calls_the_programs_own_converters(tmp_path):
    code = """
        import sys
        import mxfix, mxnet as mx, numpy as np, onnx
        from mxnet.onnx.mx2onnx._export_onnx import MXNetGraph
        from mxnet.onnx.mx2onnx._op_translations._op_translations_opset12 import create_tensor, get_inputs

        @MXNetGraph.register("_contrib_quadratic")
        def convert(node, **given):
            name, [x], attrs = get_inputs(node, given)
            assert name == "curve" and given["mx_graph"][node["inputs"][0][0]]["name"] == "data"
            create_tensor([float(attrs["b"])], name + "_b", given["initializer"], dtype="float32")
            return [onnx.helper.make_node("Mul", [x, name + "_b"], [name], name=name)]

        def export(**attributes):
            net = mx.sym.relu(mx.sym.contrib.quadratic(mx.sym.var("data"), b=3, name="curve", **attributes))
            return mx.onnx.export_model(net, {}, [(1, 2)])

        sys.modules["onnxruntime"] = None
        export()
        del sys.modules["onnxruntime"]
        import onnxruntime
        print(onnxruntime.InferenceSession("model.onnx").run(None, {"data": np.float32([[-1, 2]])})[0].tolist())
        try:
            export(c=1)
        except mxfix.ExportError as error:
            print("curve" in str(error))
    """
    assert run_code(code, cwd=tmp_path).splitlines()[-2:] == ["[[0.0, 6.0]]", "True"]
