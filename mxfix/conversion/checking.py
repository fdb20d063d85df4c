"""Runs an exported model in ONNX Runtime, against MXNet."""

from __future__ import annotations

from typing import Any, Callable, List, Optional

import numpy as np
import onnxruntime

from mxfix.conversion.errors import refusal
from mxfix.conversion.running import compiled
from mxfix.conversion.source import ExportedGraph
from mxfix.host.types import Arrays
from mxfix.transforms.samples import sample

Reference = Callable[[Arrays], Optional[List[Any]]]
_ERRORS_ONLY_AS_EXCEPTIONS = 4


def largest_difference(model: bytes, source: ExportedGraph, reference: Reference, tolerance: float) -> float:
    """`reference` is the user's own network: it takes the data, starts from zeros, and gives no final states.

    For other states, and where the reference has no answer, MXNet runs the graph that was translated.
    """
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _ERRORS_ONLY_AS_EXCEPTIONS
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors have no other base
        raise refusal(f"ONNX Runtime does not load the model: {error}", "Nothing was written.") from error
    random, differences = np.random.RandomState(0), []
    for trial in range(len(source.axes.trials)):
        data = {name: _sample(source, name, trial, random) for name in source.data}
        states = {name: _state(source, name, trial, random) for name in source.states}
        zeros = {name: np.zeros_like(state) for name, state in states.items()}
        filled = {name: np.zeros_like(_state(source, name, trial, random)) for name in source.zeros}
        as_trained = reference(data)
        runs = [] if as_trained is None else [({**data, **zeros}, as_trained)]
        if states or as_trained is None:
            runs.append(({**data, **states}, compiled(source.symbol, source.weights)({**filled, **data, **states})))
        for inputs, expected in runs:
            where = ", ".join(f"{name} {array.shape}" for name, array in data.items())
            try:
                actual = session.run(None, {name: inputs[name].astype(source.file_dtype(name)) for name in inputs})
            except Exception as error:
                raise refusal(f"ONNX Runtime fails on {where}: {error}", "Nothing was written.") from error
            for name, ours, theirs in zip(source.outputs, actual, expected):
                differences.append(_difference(ours, theirs, tolerance, f"Output {name!r}, on {where},"))
    return max(differences)


def _difference(actual: Any, expected: Any, tolerance: float, subject: str) -> float:
    if actual.shape != expected.shape:
        message = f"{subject} has shape {actual.shape} in ONNX Runtime and {expected.shape} in MXNet."
        raise refusal(message, "Nothing was written.")
    actual, expected = actual.astype("float64"), expected.astype("float64")
    finite = np.isfinite(expected)
    if not finite.any():
        raise refusal(
            f"{subject} holds no finite number in MXNet.", "Nothing was written. Look for NaN in the weights."
        )
    agree = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    difference = float(np.abs(actual[~agree] - expected[~agree]).max(initial=0))
    allowed = tolerance * float(np.abs(expected[finite]).max())
    if not difference <= allowed:
        raise refusal(
            f"{subject} differs between ONNX Runtime and MXNet.\n"
            f"The largest difference is {difference:.2g}, and the tolerance allows {allowed:.2g}.",
            "Nothing was written.",
        )
    return difference


def _state(source: ExportedGraph, name: str, trial: int, random: Any) -> Any:
    return random.uniform(-1, 1, source.shape(name, trial)).astype(source.dtypes[source.entry(name)])


def _sample(source: ExportedGraph, name: str, trial: int, random: Any) -> Any:
    return sample(source.graph, source.probes[trial], name, source.dtypes[source.entry(name)], random)
