"""Libraries that others wrote on MXNet, run unedited. `python scripts/run.py clients` installs them."""

import importlib.util
import json
import re
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from models import python

SOCKEYE_OPTIONS = """
    --use-cpu --encoder rnn --decoder rnn --num-layers 1 --rnn-num-hidden 8 --num-embed 4 --bucket-width 4
    --max-seq-len 12 --batch-type sentence --batch-size 8 --checkpoint-interval 20 --max-updates 40
    --decode-and-evaluate 0 --seed 1
"""


def needs_installed(name):
    return pytest.mark.skipif(importlib.util.find_spec(name) is None, reason=f"{name} is not installed")


def run_both_ways(program, tmp_path, **environment):
    """Runs `program(output)` on stock and under mxfix, and returns the keys of the buckets that ran."""
    report = tmp_path / "report.json"
    for name, launcher in {"stock": [], "patched": ["-m", "mxfix", "run", "--report", report]}.items():
        result = python(*launcher, *program(tmp_path / name), HOME=str(tmp_path), PYTHONHASHSEED="0", **environment)
        assert result.returncode == 0, result.stderr
        assert "MxfixWarning" not in result.stderr
    content = json.loads(report.read_text())
    assert {cause["outcome"] for cause in content["causes"]} <= {"fix"}
    return {bucket["key"] for module in content["modules"] for bucket in module["buckets"] if bucket["batches"]}


@needs_installed("sockeye")
def test_sockeye_trains_the_same_weights(tmp_path):
    random = np.random.RandomState(0)
    sentences = [random.randint(0, 10, random.randint(2, 12)).astype(str) for _ in range(300)]
    source, target = tmp_path / "source", tmp_path / "target"
    source.write_text("".join(" ".join(words) + "\n" for words in sentences))
    target.write_text("".join(" ".join(words[::-1]) + "\n" for words in sentences))
    options = SOCKEYE_OPTIONS.split()
    data = ["-s", source, "-t", target, "-vs", source, "-vt", target]
    keys = run_both_ways(lambda output: ["-m", "sockeye.train", *data, *options, "-o", output], tmp_path)
    assert {"(4, 4)", "(8, 8)", "(12, 12)"} <= keys
    stock, patched = (mx.nd.load(str(tmp_path / name / "params.00002")) for name in ("stock", "patched"))
    assert sorted(patched) == sorted(stock)
    for name in stock:
        np.testing.assert_array_equal(patched[name].asnumpy(), stock[name].asnumpy())


@needs_installed("keras")
def test_keras_trains_the_same_weights(tmp_path):
    script = Path(__file__).with_name("keras_training.py")
    keys = run_both_ways(lambda output: [script, output], tmp_path, KERAS_BACKEND="mxnet")
    assert keys == {"train", "test", "pred"}
    stock, patched = (dict(np.load(tmp_path / f"{name}.npz")) for name in ("stock", "patched"))
    np.testing.assert_equal(patched, stock)


@pytest.mark.parametrize(
    ("script", "least_passes"),
    [
        pytest.param("gluonts_forecasting.py", 10, marks=needs_installed("gluonts")),
        pytest.param("gluoncv_module.py", 10, marks=needs_installed("gluoncv")),
        pytest.param("gluonnlp_beam_search.py", 6, marks=needs_installed("gluonnlp")),
    ],
)
def test_a_gluon_toolkit_runs_with_legacy_and_computes_what_it_does_on_stock(script, least_passes, tmp_path):
    program = Path(__file__).with_name(script).absolute()
    result = python("-m", "mxfix", "compare", "--legacy", program, cwd=tmp_path, HOME=str(tmp_path))
    assert result.returncode == 0, result.stdout
    # Anything after the counts would say that both runs ended in the same error.
    passes = re.fullmatch(r"Identical: (\d+) forward passes[\w, ]*\.\n", result.stdout)
    assert passes and int(passes.group(1)) >= least_passes, result.stdout
