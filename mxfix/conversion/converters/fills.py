"""Converters for the operators that read no values."""

from __future__ import annotations

import numpy as np

from mxfix.conversion.converters.calls import OperatorCall, converts
from mxfix.conversion.writer import Tensor, type_code
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import size


def _shape(call: OperatorCall) -> Tensor:
    if call.inputs:
        return call.data.sizes()
    written = call.integers("shape")
    return call.writer.vector(written) if min(written, default=0) > 0 else call.inferred_shape()


@converts("_zeros", "_ones", "_full", "zeros_like", "ones_like")
def fill(call: OperatorCall) -> Tensor:
    value = call.real("value") if call.node.op == "_full" else float("ones" in call.node.op)
    return call.writer.full(_shape(call), value, call.dtype)


@converts("_arange", "_contrib_arange_like")
def arange(call: OperatorCall) -> Tensor:
    if call.inputs:
        shape = call.data.size(call.axis()) if call.is_set("axis") else call.data.sizes()
    else:
        shape = call.inferred_shape()  # with an end of its own it is a constant, which MXNet computes
    positions = call.writer.range(shape.reduce("ReduceProd", [0])) // call.integer("repeat")
    return (positions.cast(call.dtype) * call.real("step") + call.real("start")).reshape(shape)


@converts("shape_array")
def shape_array(call: OperatorCall) -> Tensor:
    return call.data.sizes()


@converts("size_array")
def size_array(call: OperatorCall) -> Tensor:
    return call.data.then("Size").unsqueeze(0)


@converts("_random_uniform", "_random_uniform_like")
def uniform(call: OperatorCall) -> Tensor:
    zeros = call.writer.full(_shape(call), 0, np.float32)
    return zeros.then("RandomUniformLike", low=call.real("low"), high=call.real("high")).cast(call.dtype)


@converts("_random_normal", "_random_normal_like")
def normal(call: OperatorCall) -> Tensor:
    zeros = call.writer.full(_shape(call), 0, np.float32)
    return zeros.then("RandomNormalLike", mean=call.real("loc"), scale=call.real("scale")).cast(call.dtype)


@converts("_sample_multinomial")
def multinomial(call: OperatorCall) -> Tensor:
    chances, draws = call.data, call.integers("shape")
    if chances.rank == 1 and not draws:
        draws = [1]
    if min(draws, default=1) < 1:
        raise OperatorError(reason="its shape is not written out")
    logits = chances.cast(np.float32).then("Log").reshape(-1, chances.size(-1))
    fields = {"sample_size": size(draws), "dtype": type_code(np.int32)}
    [drawn] = call.writer.add_many("Multinomial", [logits], [np.int32], **fields)
    return drawn.reshape(chances.sizes(0, -1), *draws).cast(call.dtype)
