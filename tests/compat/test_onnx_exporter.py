"""MXNet's own exporter, with today's onnx."""

import mxnet as mx
import numpy as np
import pytest
from models import arrays, close, dense, draw, mends, needs, run_code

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


@mends("onnx")
def test_a_file_loads_and_the_users_onnx_is_unchanged(taken_out, tmp_path):
    code = f"""
        import builtins, sys
        import numpy as np, onnx, onnxruntime
        from mxfix import patching
        patching.adaptations()[:] = [row for row in patching.adaptations() if row.name != {taken_out!r}]
        held = lambda: [dict(vars(module)) for module in (onnx, onnx.helper, onnx.checker, builtins)]
        before = held()
        import mxnet as mx
        steps = mx.sym.split(mx.sym.var("data"), num_outputs=3, axis=1)
        x = np.arange(24, dtype="float32").reshape(2, 3, 4)
        for export in (mx.onnx.export_model, mx.contrib.onnx.export_model):
            path = export(mx.sym.mean(steps[0] + steps[2], axis=2), dict(), [x.shape], [np.float32], "m.onnx")
            result = onnxruntime.InferenceSession(path).run(None, dict(data=x))[0]
            assert result.tolist() == [[11], [35]]
        assert held() == before
        print("held")
    """
    assert run_code(code, cwd=tmp_path).endswith("held\n")


@mends("MXNetGraph.create_onnx_graph_proto")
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


@mends("MXNetGraph.create_onnx_graph_proto")
def test_defaults_and_flags_mean_what_they_mean_to_the_operators(exported):
    x, weight = draw(2, 3, 4, 4), draw(5, 3)
    pooled = mx.sym.Pooling(mx.sym.var("data"), kernel=(1, 1), pool_type="avg", global_pool=1)
    close(exported(dense(pooled, width=5), arrays({"fc_weight": weight}), x), x.mean((2, 3)) @ weight.T)


def test_half_precision_constants_keep_their_values(exported):
    data = mx.sym.var("data")
    x = np.array([[1, -2, 8]], "float16")
    assert exported(mx.sym.clip(data * 0.5, -0.25, 3) + mx.sym.ones_like(data), {}, x).tolist() == [[1.5, 0.75, 4]]
