import copy
import inspect
import pickle
import re
import warnings
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
import wrapt
from models import batch, draw, infer, mends, python, ready, refused, run_code, sum_of_steps, warned

import mxfix
from mxfix import events, patching
from mxfix.settings import SWITCHABLE

imports_unaided = pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) >= "1.24.0", reason="MXNet needs mxfix first")
HIDE_MXNET = "import sys; sys.modules['mxnet'] = None\n"


def bucketing():
    return ready(mx.mod.BucketingModule(sum_of_steps, 5), (2, 5, 3), for_training=False)


def mislabelled():
    return batch(draw(2, 4, 3), key=3)


def is_wrapped(owner, name):
    return hasattr(vars(owner)[name], "__wrapped__")


def test_importing_loads_nothing_heavy():
    loaded = run_code("import sys, mxfix; print(*sys.modules)").split()
    assert "mxfix" in loaded
    assert not {"mxnet", "numpy", "wrapt"} & set(loaded)


@imports_unaided
def test_modules_that_existed_before_the_import_gain():
    code = """
        import mxnet as mx
        graph = lambda n: (mx.sym.add_n(*mx.sym.split(mx.sym.var("data"), num_outputs=n, squeeze_axis=1)), ["data"], [])
        module = mx.mod.BucketingModule(graph, 5)
        module.bind([("data", (2, 5, 3))], for_training=False)
        module.init_params()
        import mxfix
        module.forward(mx.io.DataBatch([mx.nd.ones((2, 4, 3))], bucket_key=3))
        print(module.get_outputs()[0].asnumpy()[0, 0])
    """
    assert run_code(code).strip() == "4.0"


def test_importing_twice_patches_once():
    code = """
        import importlib, mxfix, mxnet as mx
        importlib.reload(mxfix); mxfix.enable()
        print(hasattr(vars(mx.mod.Module)["forward"].__wrapped__, "__wrapped__"))
    """
    assert run_code(code).strip() == "False"


def test_without_mxnet_a_call_says_what_to_install():
    assert "waiting for MXNet" in run_code(HIDE_MXNET + "import mxfix; print(mxfix.status(), mxfix.report())")
    assert "pip install mxnet" in python("-c", HIDE_MXNET + "import mxfix; mxfix.unroll(None, data=(1,))").stderr


def test_a_patch_that_cannot_apply_warns_and_leaves_mxnet_working():
    code = """
        import warnings, mxfix
        from mxfix.patching import patch
        patch("mxnet.module.module", "Module.no_such_method", "rebind")(lambda original: None)
        warnings.simplefilter("error", mxfix.MxfixWarning)
        import mxnet as mx
        print(mx.nd.ones(2).sum().asscalar(), [row.state[:6] for row in mxfix.status() if "no_such" in row.name])
    """
    result = python("-c", inspect.cleandoc(code))
    assert result.stdout.strip() == "2.0 ['failed']"
    assert "could not apply its patch for Module.no_such_method" in result.stderr


@pytest.mark.parametrize(("mode", "expected"), [("off", "disabled False"), ("strict", "applied True")])
def test_the_environment_sets_the_mode(mode, expected):
    code = """
        import mxfix, mxnet
        print({row.name: row.state for row in mxfix.status()}["Module.bind"], mxfix.settings.settings.strict)
    """
    assert run_code(code, MXFIX=mode).strip() == expected


def test_an_unknown_mode_is_a_clear_error():
    assert "MXFIX='stirct' is not understood" in python("-c", "import mxfix", MXFIX="stirct").stderr


def test_disabling_takes_the_wrappers_out_and_puts_them_back():
    with mxfix.disabled():
        assert not is_wrapped(mx.mod.Module, "forward")
        assert "next" not in vars(mx.io.ResizeIter)
        assert {row.state for row in mxfix.status() if row.groups != ("numpy",)} == {"disabled"}
        assert "disabled" not in {row.state for row in mxfix.status() if row.groups == ("numpy",)}
    assert is_wrapped(mx.mod.Module, "forward")


def test_one_group_can_be_switched_alone():
    mxfix.disable("sentences")
    try:
        assert not is_wrapped(mx.rnn.BucketSentenceIter, "__init__")
        assert is_wrapped(mx.mod.Module, "forward")
    finally:
        mxfix.enable("sentences")
    with pytest.raises(ValueError, match=r"no group 'bukets'.*buckets"):
        mxfix.disable("bukets")


@pytest.mark.parametrize("group", sorted(SWITCHABLE))
def test_a_valid_program_runs_with_any_one_group_off_or_on(group):
    x = draw(3, 4, 3)
    expected = infer(bucketing(), batch(x, key=4))
    for off in ([group], SWITCHABLE - {group}):
        with mxfix.disabled(*off):
            module = bucketing()
            infer(module, batch(x[:2], key=4))
            np.testing.assert_array_equal(infer(module, batch(x, key=4)), expected)


def test_under_another_wrapper_ours_becomes_a_pass_through(monkeypatch):
    calls = []
    ours = vars(mx.mod.BucketingModule)["switch_bucket"]
    theirs = wrapt.FunctionWrapper(ours, lambda call, _, args, kwargs: calls.append(1) or call(*args, **kwargs))
    monkeypatch.setattr(mx.mod.BucketingModule, "switch_bucket", theirs)
    with mxfix.disabled(), pytest.raises(RuntimeError) as caught:
        bucketing().switch_bucket(3, [("data", (2, 4, 3))])
    assert calls
    assert not isinstance(caught.value, mxfix.MxfixError)
    with warned("wrong bucket key"):
        bucketing().switch_bucket(3, [("data", (2, 4, 3))])


def test_a_wrapper_beneath_ours_is_told_its_instance():
    seen, stock = [], vars(mx.mod.BucketingModule)["forward"].__wrapped__
    module = bucketing()
    try:
        with mxfix.disabled():
            mx.mod.BucketingModule.forward = wrapt.FunctionWrapper(
                stock, lambda call, instance, args, kwargs: seen.append(instance) or call(*args, **kwargs)
            )
        for _ in range(4):
            module.forward(batch(draw(2, 4, 3), key=4))
    finally:
        with mxfix.disabled():
            mx.mod.BucketingModule.forward = stock
    assert seen == [module] * 4


def test_methods_can_be_called_through_their_class():
    symbol = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="fc")
    assert mx.sym.Symbol._infer_shape_impl(symbol, False, data=(4, 3))[1] == [(4, 2)]
    assert mx.sym.Symbol.infer_type(symbol, data="float64")[1] == [np.float64]
    assert mx.sym.Symbol.simple_bind(symbol, mx.cpu(), data=(4, 3)).arg_dict["fc_weight"].shape == (2, 3)
    with warned("wrong bucket key"):
        mx.mod.BucketingModule.forward(bucketing(), mislabelled())


def test_a_run_of_good_batches_does_not_let_a_bad_one_through():
    module, x = bucketing(), draw(2, 4, 3)
    reused = batch(x, key=4)
    for _ in range(4):
        expected = infer(module, reused)
    reused.data = [mx.nd.array(x[:, :2])]
    with warned("wrong bucket key"):
        module.forward(reused)
    reused.data = [mx.nd.array(x[:1])]
    np.testing.assert_allclose(infer(module, reused), expected[:1], rtol=1e-5)
    reused.data = [mx.nd.array(x)]
    np.testing.assert_array_equal(infer(module, reused), expected)


def test_a_repair_warns_once_at_the_users_line_and_counts_every_batch(mxfix_events):
    module = bucketing()
    with warned("wrong bucket key", "filterwarnings") as caught:
        for length in (4, 4, 2):
            module.forward(batch(draw(2, length, 3), key=3))
    assert [warning.filename for warning in caught] == [__file__]
    assert [(event.outcome, event.filename) for event in mxfix_events] == [("repair", __file__)] * 3


def test_the_advice_in_a_warning_silences_it():
    with warned() as caught:
        bucketing().forward(mislabelled())
    with warnings.catch_warnings(record=True) as again:
        eval(str(caught[0].message).rpartition("To silence this: ")[2])
        bucketing().forward(mislabelled())
    assert not again


def test_strict_mode_raises_in_place_of_a_repair_even_one_made_before():
    module = bucketing()
    with warned():
        module.forward(mislabelled())
    with mxfix.strict(), refused("Strict", error=mxfix.BucketError):
        module.forward(mislabelled())
    module.forward(mislabelled())
    mxfix.strict()
    try:
        with refused():
            module.forward(mislabelled())
    finally:
        mxfix.strict(False)


def test_errors_pass_for_mxnets_and_survive_pickling():
    with refused() as caught:
        bucketing().forward(batch(draw(2, 5, 7), key=5))
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value)), copy.deepcopy(caught.value)):
        assert all(
            isinstance(error, kind) for kind in (mxfix.BucketError, mx.base.MXNetError, RuntimeError, ValueError)
        )
        assert str(error) == str(caught.value)
    assert not issubclass(mxfix.BucketError, mx.base.MXNetError)


def test_the_log_is_bounded_and_loses_no_count():
    log = events.Log()
    for number in range(3 * events.MOST_EVENTS):
        log.add(events.Event("fix", "cause", str(number), "", "file", 1))
    assert len(log.counts) == events.MOST_EVENTS + 1
    assert sum(log.counts.values()) == 3 * events.MOST_EVENTS


def test_signatures_and_docstrings_are_intact():
    rows = [row for row in patching.TABLE if row.active and not row.adds]
    rows = [row for row in rows if not row.name.startswith("_LIB")]
    module = bucketing()

    def faces():
        methods = [getattr(row._owner(row.homes[0]), row.attribute) for row in rows]
        methods = [getattr(each, "fget", each) for each in [*methods, module.forward, module.bind]]
        return [
            (each.__name__, each.__doc__, inspect.signature(each), inspect.getfullargspec(each)) for each in methods
        ]

    patched = faces()
    with mxfix.disabled():
        assert faces() == patched
    assert len(patched) > 30


def test_every_patch_has_a_test_that_fails_without_it():
    sources = "".join(path.read_text("utf-8") for path in Path(__file__).parents[1].rglob("test_*.py"))
    covered = {name for marker in re.findall(r"@mends\(([^)]*)", sources) for name in re.findall(r'"([^"]+)"', marker)}
    assert {row.name for row in mxfix.status()} == covered


def test_no_patch_has_failed():
    assert {row.state for row in mxfix.status()} <= {"applied", "not needed"}


@mends("warnings")
def test_mxnets_own_warnings_name_the_line_that_they_name_on_stock():
    def places():
        plain, buckets = ready(mx.mod.Module(*sum_of_steps(5)), (2, 5, 3)), bucketing()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            plain.init_params()
            plain.set_params({}, {}, force_init=False)
            plain.init_optimizer(optimizer=mx.optimizer.SGD())
            buckets.set_params({}, {}, allow_missing=True, force_init=False)
        return [(each.filename, each.lineno) for each in caught if each.category is UserWarning]

    patched = places()
    with mxfix.disabled():
        assert patched == places()
    assert [filename == __file__ for filename, _ in patched] == [True, False, True, True]


def test_mxnet_2_gets_one_plain_message(tmp_path):
    (tmp_path / "mxnet").mkdir()
    (tmp_path / "mxnet" / "__init__.py").write_text('__version__ = "2.0.0"')
    result = python("-W", "always", "-c", "import mxfix, mxnet; mxfix.enable()", PYTHONPATH=str(tmp_path))
    assert result.returncode == 0
    assert result.stderr.count("MxfixWarning:") == 1
    assert "mxfix is for MXNet 1.x, and leaves MXNet 2.0.0 as it is." in result.stderr


@pytest.mark.parametrize("file", ["onnx/model.onnx", "onnx.py"])
def test_the_users_own_onnx_is_not_taken_for_the_package(tmp_path, file):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).touch()
    (tmp_path / "train.py").write_text("import mxfix, mxnet")
    result = python("train.py", cwd=tmp_path)
    assert result.returncode == 0 and "MxfixWarning" not in result.stderr, result.stderr
