"""Each test of a patch runs in a new interpreter, since these patches act while MXNet is imported."""

import pickle
import textwrap
import types

import mxnet as mx
import pytest
from models import mends, needs, run_code

pytestmark = needs(1, 9)


@pytest.fixture
def check(taken_out, tmp_path):
    preamble = f"""
        import mxfix
        from mxfix import patching
        patching.adaptations()[:] = [row for row in patching.adaptations() if row.name != {taken_out!r}]
        import numpy as np
        before = dict(vars(np))
        import mxnet as mx
    """

    def holds(code):
        program = textwrap.dedent(preamble) + textwrap.dedent(code) + "print('held')"
        return run_code(program, cwd=tmp_path).endswith("held\n")

    return holds


@mends("removed NumPy names")
def test_mxnet_works_and_the_users_numpy_is_unchanged(check):
    assert check("""
        import builtins
        from mxnet.gluon.contrib.estimator import event_handler
        from mxnet.test_utils import *
        import numpy
        assert np is numpy and builtins.__import__.__module__ == "builtins"
        assert all(vars(np)[name] is value for name, value in before.items())
        assert not {"int", "float", "NINF", "alltrue"} & (set(vars(np)) - set(before))
        assert_almost_equal(mx.nd.ones(3) * 2, np.full(3, 2.0))
        assert mx.nd.moveaxis(mx.nd.ones((2, 3)), 0, 1).shape == (3, 2)
        mx.npx.set_np()
        x = mx.np.array([[3.0, 1.0], [2.0, 4.0]])
        assert x[x > 2].tolist() == [3, 4] and mx.np.NINF == -np.inf and np.isnan(mx.np.NaN)
        assert mx.np.pad(x, ((1, 1), (0, 0))).shape == (4, 2)
        assert mx.np.msort(x).tolist() == [[2, 1], [3, 4]] and mx.np.in1d(x, x[0]).tolist() == [1, 1, 0, 0]
        assert mx.np.trapz(x[0]) == 2 and mx.np.alltrue(x) and mx.np.product(x) == 24 and np.prod(x) == 24
    """)


def test_mxnets_modules_can_be_sent_to_a_worker_by_name():
    """cloudpickle knows plain modules; any other has to say how it is pickled."""
    assert {type(module) for module in (mx.init, mx.metric, mx.image, mx.io, mx.nd, mx.np)} == {types.ModuleType}
    for module in (mx.test_utils, mx.recordio):
        assert type(module) is types.ModuleType or pickle.loads(pickle.dumps(module)) is module


@mends("distutils")
def test_version_checks_need_no_distutils(check):
    assert check("""
        import sys
        if sys.version_info >= (3, 12):
            sys.modules["distutils"] = sys.modules["distutils.version"] = None
        ran = []
        mx.numpy_dispatch_protocol.with_array_function_protocol(lambda: ran.append(1))()
        assert ran and mx.np.empty_like(mx.np.ones(2)).asnumpy().shape == (2,)
    """)


@mends("NumPy scalars in attributes")
def test_numpy_scalars_work_wherever_numbers_do(check):
    assert check("""
        rows = np.prod([2, 3])
        assert mx.nd.zeros((rows, 2)).shape == (6, 2)
        assert mx.sym.reshape(mx.sym.var("x"), shape=[rows, -1]).infer_shape(x=(3, 4))[1] == [(6, 2)]
        assert mx.sym.var("x", shape=(rows, np.int32(1))).infer_shape()[0] == [(6, 1)]
        assert mx.nd.contrib.MultiBoxPrior(mx.nd.ones((1, 1, 1, 1)), sizes=[np.float32(0.5)]).size == 4
        np.savetxt("rows.csv", np.ones((2, 6)), delimiter=",")
        rows_read = mx.io.CSVIter(data_csv="rows.csv", data_shape=(rows,), batch_size=2)
        assert next(rows_read).data[0].shape == (2, 6)
        assert mx.sym.var("np.int64(6)", __note__="np.int64(6)").attr("__note__") == "np.int64(6)"
        assert repr(rows) == ("np.int64(6)" if np.__version__ >= "2" else "6")
    """)


@mends("metric precision")
def test_metrics_sum_in_double_precision(check):
    assert check("""
        import json
        for name in ("mse", "mae", "loss"):
            metric = mx.metric.create(name)
            for value in (2.0 ** (12 if name == "mse" else 24), 1.0, 1.0, 1.0):
                metric.update([mx.nd.zeros(1)], [mx.nd.array([value])])
            assert json.loads(json.dumps([metric.get()[1], metric.get_global()[1]])) == [(2**24 + 3) / 4] * 2
        perplexity = mx.metric.Perplexity(ignore_label=0)
        for _ in range(2):
            perplexity.update([mx.nd.ones(1)], [mx.nd.array([[0.5, 0.5]])])
            perplexity.num_inst += 2**24
        assert int(perplexity.num_inst) == 2**25 + 2
    """)


@mends("ndarray.tostring")
def test_records_with_several_labels_can_be_packed(check):
    assert check("""
        header, content = mx.recordio.unpack(mx.recordio.pack(mx.recordio.IRHeader(0, [1, 2], 7, 0), b"image"))
        assert header.label.tolist() == [1, 2] and content == b"image"
    """)
