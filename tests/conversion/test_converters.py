"""Every ONNX converter against MXNet's operator: over its attributes, and on many kinds of values, sizes and types."""

import io
import os

import mxnet as mx
import numpy as np
import pytest
from converter_examples import EXAMPLES
from converter_trials import SIZES, VALUES, Trial, settings
from models import needs

import mxfix
from mxfix.conversion import TOLERANCE
from mxfix.graph.analysis import Analysis
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Node
from mxfix.graph.op_info import Trait
from mxfix.graph.operators import OPERATORS, WITHOUT_EFFECT, info_of
from mxfix.graph.sizes import InputAxis
from mxfix.host.registry import registered
from mxfix.transforms.samples import draws

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = needs(1, 9)

from mxfix.conversion.axes import FreeAxes  # noqa: E402
from mxfix.conversion.checking.checks import check  # noqa: E402
from mxfix.conversion.converters import CONVERTERS, converter_for  # noqa: E402
from mxfix.conversion.source import ExportedGraph, Ports  # noqa: E402
from mxfix.conversion.translation import translate  # noqa: E402
from mxfix.conversion.writing import on_approval  # noqa: E402

ROUNDS = int(os.environ.get("MXFIX_CONVERTER_ROUNDS", "2"))
OTHER_TYPES = ["float16", "float64", "int32", "int64", "uint8", "int8"]
NoKernel = onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented
NotInOnnx = onnxruntime.capi.onnxruntime_pybind11_state.InvalidGraph


def source_of(trial, arrays):
    """Each size that is a letter is left free."""
    weights = {name: mx.nd.array(arrays[name], dtype=arrays[name].dtype) for name in trial.weights}
    shapes = {name: array.shape for name, array in arrays.items() if name not in weights}
    axes = FreeAxes(Analysis(trial.symbol), {name: arrays[name].shape for name in weights}, shapes, lambda _: None)
    for letter in SIZES[0]:
        places = [
            InputAxis(name, at)
            for name in shapes
            for at, word in enumerate(trial.inputs[name][1].split())
            if word == letter
        ]
        if places:
            axes.places[letter], axes.sizes[letter] = places, [SIZES[turn % 2][letter] for turn in range(3)]
    dtypes = {name: arrays[name].dtype for name in shapes}
    ports = Ports(list(shapes), [], [], trial.symbol.list_outputs(), dtypes, takes_ids=False)
    return ExportedGraph(trial.symbol, weights, axes, ports)


def session_of(trial, arrays):
    """The converter's own work, without the check of an export."""
    source, file = source_of(trial, arrays), io.BytesIO()
    translate(source).model.write(file)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    onnx.checker.check_model(file.getvalue())
    return lambda given: session.run(None, {name: given[name] for name in source.data})


def compare(label, trial, run, arrays, expected):
    found = run(arrays)
    assert [(each.shape, each.dtype) for each in found] == [(each.shape, each.dtype) for each in expected], label
    for ours, theirs in zip(found, expected):
        if Trait.RANDOM in info_of(trial.op).traits and trial.op != "Dropout":
            moments = [[each.mean(dtype="float64"), each.std(dtype="float64")] for each in (ours, theirs)]
            np.testing.assert_allclose(*moments, atol=0.2 * moments[1][1], err_msg=label)
            continue
        share = 1e-2 if np.float16 in (ours.dtype, arrays["x0"].dtype) else 1e-4
        sizes = np.abs(theirs[np.isfinite(theirs)].astype("float64"))
        allowed = share * (np.median(sizes) if sizes.size else 0) + 3e-7
        np.testing.assert_allclose(ours, theirs, rtol=share, atol=allowed, err_msg=label)


def trials_of(op, rounds):
    return [Trial(op, inputs, each) for inputs, attributes in EXAMPLES[op] for each in settings(attributes, rounds)]


def is_valid(trial):
    try:
        for sizes in SIZES:
            trial.expected(trial.arrays(sizes))
    except mx.base.MXNetError:  # these attributes do not go together
        return False
    return True


@pytest.mark.parametrize("op", sorted(EXAMPLES))
def test_a_converter_computes_what_the_operator_does(op):
    tried = set()
    for trial in filter(is_valid, trials_of(op, ROUNDS)):
        run = session_of(trial, trial.arrays(SIZES[0]))
        for arrays in (trial.arrays(sizes, values) for sizes in SIZES for values in VALUES):
            compare(str(trial), trial, run, arrays, trial.expected(arrays))
        tried.update(map(repr, trial.attributes.items()))
    listed = {repr((name, each)) for _, given in EXAMPLES[op] for name, values in given.items() for each in values}
    assert tried == listed


# In these, MXNet ends the process on any type but float32.
@pytest.mark.parametrize("op", sorted(op for op in EXAMPLES if "interleaved" not in op and op != "RNN"))
def test_in_another_type_it_is_right_or_is_refused(op):
    for trial, dtype in ((trial, dtype) for trial in trials_of(op, ROUNDS // 2) for dtype in OTHER_TYPES):
        if op == "_div_scalar" and "int" in dtype and abs(trial.attributes["scalar"]) < 1:
            continue
        try:
            arrays = trial.arrays(SIZES[0], dtype=dtype)
            expected = trial.expected(arrays)
            run = session_of(trial, arrays)
        except (mx.base.MXNetError, mxfix.ExportError, NoKernel, NotInOnnx):
            continue
        compare(f"{trial} in {dtype}", trial, run, arrays, expected)


def run_the_check(trial, path):
    source = source_of(trial, trial.arrays(SIZES[0]))
    translation = translate(source)
    with on_approval(translation.model, path) as draft:
        check(draft, source, translation, TOLERANCE)


def broken(convert):
    """Its results are off by one part in a hundred, by a tenth in half precision, or by 1 if they are integers."""

    def wrong(call):
        results, factors = convert(call), {"float16": 1.1, "float32": 1.01, "float64": 1.01}
        return [
            each * factors[each.dtype.name] + 1e-4
            if each.dtype.kind == "f"
            else (each.cast("int64") + 1).cast(each.dtype)
            for each in (results if isinstance(results, list) else [results])
        ]

    return wrong


@pytest.mark.parametrize("op", sorted(op for op in EXAMPLES if not draws(Node(op, "", [], {}))))
def test_the_check_passes_a_converter_and_refuses_it_once_it_is_broken(op, monkeypatch, tmp_path):
    trials = list(filter(is_valid, trials_of(op, ROUNDS)))
    # A division by zero, or a power of a negative number, leaves nothing to compare.
    trials = [each for each in trials if op not in ("_div_scalar", "_rpower_scalar") or each.attributes["scalar"] > 0]
    for trial in trials:
        run_the_check(trial, str(tmp_path / "right.onnx"))
    monkeypatch.setitem(CONVERTERS, op, broken(CONVERTERS[op]))
    # MXNet cannot run these by themselves, so they are caught in the output. It computes a constant `_arange` itself.
    is_seen_later = op in ("_zeros", "_ones", "_full", "_arange", "_square_sum")
    with pytest.raises(OperatorError, match="differs" if is_seen_later else "The layer 'tried'"):
        run_the_check(next(each for each in trials if not each.attributes.get("stop")), str(tmp_path / "wrong.onnx"))
    assert [each.name for each in tmp_path.iterdir()] == ["right.onnx"]


def test_each_converter_has_examples_for_each_attribute_that_it_honours():
    assert set(EXAMPLES) == set(CONVERTERS) >= {op for op, info in OPERATORS.items() if info.honours or info.onnx}
    for op, examples in EXAMPLES.items():
        assert set(OPERATORS[op].honours) <= {name for _, attributes in examples for name in attributes}, op


def overlooked_attributes():
    for op in sorted(CONVERTERS):
        known = {*OPERATORS[op].honours, *WITHOUT_EFFECT}
        yield from ((op, name, default) for name, default in registered(op).attributes.items() if name not in known)


def test_any_other_attribute_is_refused_by_name_unless_it_is_at_its_default():
    found = list(overlooked_attributes())
    assert ("_contrib_ROIAlign", "aligned", "0") in found
    for op, name, default in found:
        for spelled in (default, {"0": "False", "[]": "()"}.get(default, default)):
            assert converter_for(Node(op, "op", [], {name: spelled, "lr_mult": "2"})) is CONVERTERS[op]
        with pytest.raises(OperatorError, match=f"{name}=7"):
            converter_for(Node(op, "op", [], {name: "7"}))
