"""Assertions that a transformed symbol stands for its original."""

from __future__ import annotations

from itertools import zip_longest
from typing import Any

from mxfix.graph.analysis import Analysis
from mxfix.graph.errors import InferenceError
from mxfix.graph.model import Shape, size
from mxfix.host import mx
from mxfix.host.graphs import will_partition
from mxfix.host.inference import dtype_of_code
from mxfix.host.running import run_cached
from mxfix.tables import table


def assert_input_order(original: Any, transformed: Any) -> None:
    """Fail unless both symbols list the same arguments, auxiliary states and inputs, in the same order."""
    __tracebackhide__ = True
    for listing in ("list_arguments", "list_auxiliary_states", "list_inputs"):
        pairs = zip_longest(getattr(original, listing)(), getattr(transformed, listing)(), fillvalue="(none)")
        rows = [(position, *pair) for position, pair in enumerate(pairs) if pair[0] != pair[1]]
        if rows:
            raise AssertionError(f"{listing}() differs:\n{table(['position', 'original', 'transformed'], rows)}")


def assert_same_outputs(original: Any, transformed: Any, **input_shapes: Any) -> None:
    """Fail unless both symbols give the same outputs, to 1e-4, on seeded random arrays that are bound by name.

    The original runs as it is written, since a bind could fuse both in the same wrong way.
    """
    __tracebackhide__ = True
    import numpy

    analysis = Analysis(original)
    shapes = _all_shapes(analysis, {name: tuple(shape) for name, shape in input_shapes.items()})
    extra = sorted(set(transformed.list_inputs()) - analysis.names)
    if extra:
        raise AssertionError(f"The transformed symbol has inputs that the original lacks: {extra}.")
    # A logarithm or a root needs positive values, and outputs that are all NaN would agree with anything.
    for lowest in (-1.0, 0.1):
        values = _random_values(analysis, shapes, set(input_shapes), lowest)
        expected = _unpartitioned_outputs(original, values)
        if all(numpy.isfinite(output).all() for output in expected):
            break
    else:
        raise AssertionError("The original's outputs are not finite on random inputs, so they cannot be compared.")
    try:
        actual = _outputs(transformed, values)
    except (mx.base.MXNetError, RuntimeError) as error:
        raise AssertionError(f"The transformed symbol cannot run the original's arrays: {error}") from None
    if [each.shape for each in actual] != [each.shape for each in expected]:
        raise AssertionError(f"Output shapes differ: {[a.shape for a in expected]} and {[a.shape for a in actual]}.")
    for name, theirs, ours in zip(original.list_outputs(), actual, expected):
        tolerance = 1e-4 * float(numpy.abs(ours).max())
        numpy.testing.assert_allclose(theirs, ours, rtol=1e-4, atol=tolerance, err_msg=f"Output {name!r} differs.")


def _all_shapes(analysis: Analysis, given: dict[str, Shape]) -> dict[str, Shape]:
    try:
        shapes = analysis.shapes(given).named
    except InferenceError as rejection:
        raise ValueError(f"The original cannot run {given}: {rejection}") from None
    if set(given) - analysis.names or analysis.names - set(shapes):
        unknown, open_ = sorted(set(given) - analysis.names), sorted(analysis.names - set(shapes))
        raise ValueError(f"Give the shape of each input. Not inputs: {unknown}. Still without a shape: {open_}.")
    return shapes


def _random_values(analysis: Analysis, shapes: dict[str, Shape], inputs: set[str], lowest: float) -> dict[str, Any]:
    import numpy

    graph, random = analysis.graph, numpy.random.RandomState(0)
    vocabularies = {
        graph.nodes[node.inputs[0][0]].name: node.number("input_dim", 1)
        for node in graph.nodes
        if node.op == "Embedding"
    }
    values = {}
    for name, shape in sorted(shapes.items()):
        if name in vocabularies:
            values[name] = random.randint(0, vocabularies[name], shape).astype(float)
        elif name in analysis.auxiliary:  # variances among them
            values[name] = random.uniform(0.5, 1.5, shape)
        else:  # scaled so that deep networks do not saturate
            values[name] = random.uniform(lowest, 1, shape) * (1 if name in inputs else (3 / size(shape[1:])) ** 0.5)
    return values


def _arrays(symbol: Any, values: dict[str, Any]) -> dict[str, Any]:
    types = symbol.attr_dict()
    dtypes = {name: dtype_of_code(int(types.get(name, {}).get("__dtype__", 0))) for name in symbol.list_inputs()}
    return {name: mx.nd.array(values[name], mx.cpu(), dtype) for name, dtype in dtypes.items()}


def _outputs(symbol: Any, values: dict[str, Any]) -> list[Any]:
    arrays = _arrays(symbol, values)
    executor = symbol.bind(mx.cpu(), arrays, grad_req="null", aux_states=arrays)
    return [output.asnumpy() for output in executor.forward(is_train=False)]


def _unpartitioned_outputs(symbol: Any, values: dict[str, Any]) -> list[Any]:
    if not will_partition():
        return _outputs(symbol, values)
    return [output.asnumpy() for output in run_cached(mx.nd.CachedOp(symbol), symbol, _arrays(symbol, values), False)]
