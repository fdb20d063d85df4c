"""`mxfix compare`. Each run of a program that imports MXNet costs a second or two, so each program shows much."""

import os
import re
import textwrap
import time
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from models import ROOT, needs

from mxfix.cli import main
from mxfix.errors import ShapeError, make
from mxfix.tools.compare import wording
from mxfix.tools.compare.observations import END, FORWARD, UPDATE, Array, Observation
from mxfix.tools.compare.recorder import failure
from mxfix.tools.compare.verdict import Departure, Different, Run

only_in_the_long_profile = pytest.mark.skipif(os.environ.get("MXFIX_PROFILE") != "long", reason="makes many runs")

MODULE = """
    import mxnet as mx
    import numpy as np

    network = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, name="fc")
    module = mx.mod.Module(mx.sym.LinearRegressionOutput(network, mx.sym.var("label"), name="out"), ["data"], ["label"])
    module.bind([("data", (4, 3))], [("label", (4, 1))])
    module.init_params()
    module.init_optimizer()
    batch = mx.io.DataBatch([mx.nd.random.uniform(shape=(4, 3))], [mx.nd.ones((4, 1))])
"""


@pytest.fixture
def compare(tmp_path, monkeypatch, capsys):
    """Saves the parts as train.py, and gives the exit code and what was printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)

    def run(*parts, arguments=("train.py",)):
        (tmp_path / "train.py").write_text("".join(map(textwrap.dedent, parts)))
        code = main(["compare", *arguments])
        printed = capsys.readouterr()
        assert "Running on stock" in printed.err
        return code, printed.out

    return run


def line_of(text):
    with open("train.py") as program:
        return next(f"train.py:{number}" for number, line in enumerate(program, 1) if text in line)


def test_a_valid_program_is_identical_whatever_it_draws_and_however_it_runs_its_graphs(compare):
    program = """
        import multiprocessing, random, sys
        assert sys.argv[1:] == ["--steps", "7"]
        x = mx.nd.array(np.random.rand(8, 3) * random.random() + hash("word") % 7)
        module.fit(mx.io.NDArrayIter(x, {"label": mx.nd.ones((8, 1))}, 4), eval_metric="mse", num_epoch=1)
        module.get_params()

        executor = network.simple_bind(mx.cpu(), data=(8, 3))
        executor.forward(is_train=True, data=x)
        executor.backward(mx.nd.ones((8, 1)))
        mx.optimizer.get_updater(mx.optimizer.SGD())(0, executor.grad_dict["fc_bias"], executor.arg_dict["fc_bias"])

        class Mine(mx.metric.EvalMetric):
            def get(self):
                return "mine", random.random()
        Mine("mine").get()

        class Static(mx.metric.EvalMetric):
            get = staticmethod(lambda: ("static", 1))
        Static.get()

        mx.nd.CachedOp(mx.sym.var("x") + 1)(x)
        multiprocessing.Process().start()

        block = mx.gluon.nn.Dense(2, in_units=3)
        block.initialize()
        block.hybridize()
        trainer = mx.gluon.Trainer(block.collect_params(), "sgd")
        for _ in range(2):
            with mx.autograd.record():
                output = block(x)
            output.backward()
            trainer.step(8)

        module.forward(mx.io.DataBatch([x[:3]]))  # past the limit; only stock fails here
    """
    code, printed = compare(MODULE, program, arguments=["--steps", "6", "-m", "train", "--steps", "7"])
    counts = "6 forward passes, 5 updates, 2 metrics, 1 backward pass, 1 returned value"
    notes = "Its child processes were not watched. That is the limit of --steps."
    assert (code, printed) == (0, f"Identical: {counts}. {notes}\n")


def test_a_repair_is_shown_with_its_line_even_if_the_program_enables_mxfix_itself(compare):
    program = """
        import mxfix
        import mxnet as mx
        mxfix.enable()

        def sym_gen(length):
            steps = mx.sym.split(mx.sym.var("data"), num_outputs=length, axis=1, squeeze_axis=True)
            return mx.sym.add_n(*steps, name="total"), ["data"], []

        module = mx.mod.BucketingModule(sym_gen, 5)
        module.bind([("data", (2, 5, 3))], for_training=False)
        module.init_params()
        for key, shape in [(5, (2, 5, 3)), (3, (2, 4, 3))]:
            module.forward(mx.io.DataBatch([mx.nd.ones(shape)], bucket_key=key, provide_data=[("data", shape)]))
    """
    code, printed = compare(program)
    assert code == 1
    assert printed.startswith(f"Different at forward pass 2, {line_of('module.forward')}.")
    assert "On stock the program raises RuntimeError" in printed
    assert "Under mxfix it computes 'total_output' of shape (2, 3)" in printed
    assert "repair, wrong bucket key" in printed


def test_a_program_that_reads_what_its_last_run_wrote_is_not_repeatable(compare):
    program = """
        open("model.params", "x")
    """
    code, printed = compare(program)
    assert code == 2
    assert printed.startswith("The program is not repeatable")
    assert "The second raises FileExistsError at train.py:2" in printed
    assert "Written meanwhile: model.params." in printed


@only_in_the_long_profile
def test_a_generator_without_a_seed_is_not_repeatable(compare):
    code, printed = compare(MODULE, "batch.data[0] += np.random.RandomState().rand()\nmodule.forward(batch)")
    assert code == 2
    assert f"not repeatable: two runs on stock differ at forward pass 1, {line_of('module.forward')}" in printed


@pytest.mark.parametrize(
    ("program", "told"),
    [
        ("print('hello')", "finishes."),
        ("\nraise KeyError('cat')", "raises KeyError at train.py:2: 'cat'"),
        ("import json; json.loads('')", "raises JSONDecodeError at train.py:1: Expecting value"),
        ("import argparse; argparse.ArgumentParser().error('no data')", "exits with code 2: its last message was 'tr"),
        ("import os; os.kill(os.getpid(), 9)", "is killed by SIGKILL"),
    ],
)
def test_a_program_that_computes_nothing_is_not_called_identical(compare, program, told):
    code, printed = compare(program)
    assert code == 2
    assert printed.startswith(f"Nothing to compare: the program {told}")


def test_a_run_that_alone_does_not_finish_is_a_difference_and_leaves_no_process_behind(compare, tmp_path):
    program = """
        import os, time
        import mxfix
        if not os.fork():
            while True:
                open("alive", "w").close()
                time.sleep(0.01)
        mxfix.enable()
        if mxfix.settings.settings.is_on("reuse"):
            os._exit(3)
    """
    code, printed = compare(program)
    assert code == 1
    assert "On stock the program finishes.\n  Under mxfix it exits with code 3." in printed
    assert "the group `reuse`" in printed
    (tmp_path / "alive").unlink()
    time.sleep(0.1)
    assert not (tmp_path / "alive").exists()


def test_a_refusal_matches_only_an_error_of_stock_that_the_same_handlers_catch():
    refusal = failure(END, make(ShapeError, "cannot run", (ValueError,)), "train.py:3").summary()
    assert failure(END, ValueError(), "train.py:3").summary().is_matched_by(refusal)
    assert not failure(END, ValueError(), "train.py:4").summary().is_matched_by(refusal)
    assert not failure(END, KeyError(), "train.py:3").summary().is_matched_by(refusal)
    assert not failure(END, LookupError(), "a:1").summary().is_matched_by(failure(END, KeyError(), "a:1").summary())


@pytest.mark.parametrize(
    ("kind", "patched", "told"),
    [
        (UPDATE, Array("w", np.array([0, 2.5, 3])), "'w' of shape (3,) differs in 1 of 3 values, by up to 0.5: 2.0 on"),
        (UPDATE, Array("w", np.array([0, np.nan, 9])), "in 2 of 3 values, by up to nan: 2.0 on stock, nan under"),
        (UPDATE, Array("w", np.array([-0.0, 2, 3])), "by up to 0: 0.0 on stock, -0.0 under mxfix"),
        (UPDATE, Array("v", np.array([0.0, 2, 3])), "'w' of shape (3,) is there only on stock"),
        (FORWARD, Array("v", np.array([[0.0, 2, 3]])), "'w' is float64 (3,) on stock, and float64 (1, 3) under"),
    ],
)
def test_any_change_of_an_array_is_seen_and_measured(kind, patched, told):
    on_stock = Observation(kind, "train.py:9", [Array("w", np.array([0.0, 2, 3]))])
    departure = Departure(on_stock._replace(arrays=[patched]), Counter({kind: 4}), [])
    assert not on_stock.summary().is_matched_by(departure.observation.summary())
    assert told in wording.different(Different(on_stock, departure, Run(), None, None))


@only_in_the_long_profile
def test_a_silent_fix_is_traced_to_an_event_or_its_group(compare):
    program = """
        module.forward_backward(batch)
        module.update()
        module.bind([("data", (4, 3))], [("label", (4, 1))], force_rebind=True)
        module.forward(batch)
    """
    code, printed = compare(MODULE, program)
    assert code == 1
    assert f"forward pass 2, {line_of('module.forward(')}.\n  'out_output' of shape (4, 1) differs in 4 of 4" in printed
    assert re.search("the group `rebind`|mxfix did this: fix", printed)


@only_in_the_long_profile
def test_memory_does_not_grow_with_the_run(compare):
    program = """
        import mxnet as mx
        executor = (mx.sym.var("x") + 1).simple_bind(mx.cpu(), x=(250_000,))
        while True:
            executor.forward()
    """
    tracemalloc.start()
    try:
        assert compare(program, arguments=["--steps", "200", "train.py"])[0] == 0
        assert tracemalloc.get_traced_memory()[1] < 20 * 4 * 250_000
    finally:
        tracemalloc.stop()


@needs(1, 9)
def test_fusing_is_measured_to_the_end_and_its_own_check_is_not_counted(compare):
    program = """
        import mxnet as mx
        steps, _ = mx.rnn.LSTMCell(8, prefix="cell_").unroll(6, mx.sym.var("data"), merge_outputs=True)
        module = mx.mod.Module(mx.sym.LinearRegressionOutput(steps, name="softmax"))
        x = mx.nd.random.uniform(shape=(12, 6, 8))
        module.fit(mx.io.NDArrayIter(x, x, 4), eval_metric="mse", initializer=mx.init.Xavier(), num_epoch=1)
    """
    code, printed = compare(program, arguments=["--fuse", "train.py"])
    assert code == 1
    assert "After 3 forward passes, 3 updates, 1 metric:" in printed
    assert 0 < float(re.search(r"The last outputs differ by up to (\S+),", printed).group(1)) < 1e-5


@only_in_the_long_profile
def test_steps_are_updates_in_a_program_without_graphs(compare):
    program = """
        import mxnet as mx
        updater, weight = mx.optimizer.get_updater(mx.optimizer.SGD()), mx.nd.ones(3)
        while True:
            updater(weight=weight, index=0, grad=mx.nd.ones(3))
    """
    code, printed = compare(program, arguments=["--steps", "2", "train.py"])
    assert code == 0
    assert printed.startswith("Identical: 0 forward passes, 2 updates")


def test_a_metric_without_its_padded_rows_is_reported_and_the_comparison_goes_on(compare):
    scoring = """
        module.set_params({"fc_weight": mx.nd.ones((1, 3)) / 3, "fc_bias": mx.nd.zeros((1,))}, {})
        rows = mx.io.NDArrayIter(np.arange(5.0).repeat(3).reshape(5, 3), {"label": np.zeros((5, 1))}, 4)
        module.score(rows, "mae")
        module.forward(batch)
    """
    code, printed = compare(MODULE, scoring)
    assert code == 0
    assert printed.startswith("Identical, but for corrected metrics: 3 forward passes")
    assert f"'mae' at {line_of('module.score')}: 1.625 on stock, 2 under mxfix." in printed
