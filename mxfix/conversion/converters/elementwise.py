"""Converters for the operators that work on each value by itself."""

from __future__ import annotations

import functools
import math
from typing import Callable

import numpy as np

from mxfix.conversion.converters.calls import OperatorCall, converts
from mxfix.conversion.writer import BOOL, Tensor
from mxfix.graph.errors import OperatorError
from mxfix.graph.op_info import Action
from mxfix.graph.operators import OPERATORS


def cube_root(x: Tensor) -> Tensor:
    return x.then("Sign") * x.then("Abs").then("Pow", 1 / 3)


def _truncated(x: Tensor) -> Tensor:
    return (x < 0).where(x.then("Ceil"), x.then("Floor"))


def _rounded(x: Tensor) -> Tensor:
    """MXNet rounds a half away from zero, and ONNX to the even neighbour."""
    whole = _truncated(x)
    return ((x - whole).then("Abs") >= 0.5).where(whole + x.then("Sign"), whole)


def _rint(x: Tensor) -> Tensor:
    """MXNet's `rint` rounds a half down."""
    below, above = x.then("Floor"), x.then("Ceil")
    return (x - below <= above - x).where(below, above)


def _log1p(x: Tensor) -> Tensor:
    """Near 0, a factor makes up for the digits that `1 + x` loses."""
    shifted = x + 1
    kept, log = shifted - 1, shifted.then("Log")
    return (x > 1).where(log, kept.equals(0).where(x, log * (x / kept)))


def _expm1(x: Tensor) -> Tensor:
    """Near 0, a factor makes up for the digits that `exp(x)` loses."""
    power = x.then("Exp")
    plain = power - 1
    return (x.then("Abs") > 1).where(plain, plain.equals(0).where(x, plain * (x / power.then("Log"))))


def _modulo(x: Tensor, y: Tensor) -> Tensor:
    """The result has the sign of `y`, and is 0 where `y` is."""
    is_zero = y.equals(0)
    rest = x.then("Mod", is_zero.where(1, y), fmod=1)
    return is_zero.where(0, (~rest.equals(0) & ((rest < 0) ^ (y < 0))).where(rest + y, rest))


_FORMULAS: dict[str, Callable[[Tensor], Tensor]] = {
    # ONNX Runtime's own Sigmoid is off by up to 1e-7, which is all of a small probability.
    "sigmoid": lambda x: ((-x).then("Exp") + 1).then("Reciprocal"),
    "square": lambda x: x * x,
    "rsqrt": lambda x: x.then("Sqrt").then("Reciprocal"),
    "cbrt": cube_root,
    "rcbrt": lambda x: cube_root(x).then("Reciprocal"),
    "log2": lambda x: x.then("Log") / math.log(2),
    "log10": lambda x: x.then("Log") / math.log(10),
    "log1p": _log1p,
    "expm1": _expm1,
    "degrees": lambda x: x * (180 / math.pi),
    "radians": lambda x: x * (math.pi / 180),
    "round": _rounded,
    "_contrib_round_ste": _rounded,
    "rint": _rint,
    "trunc": _truncated,
    "fix": _truncated,
    "logical_not": lambda x: ~x.cast(BOOL),
}
# By the `arithmetic` of an operator's row.
_ARITHMETIC: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x - y,
    "mul": lambda x, y: x * y,
    "div": lambda x, y: x / y,
    "mod": _modulo,
    "power": lambda x, y: x.then("Pow", y),
    "maximum": lambda x, y: x.then("Max", y),
    "minimum": lambda x, y: x.then("Min", y),
    "hypot": lambda x, y: (x * x + y * y).then("Sqrt"),
    "logical_and": lambda x, y: x.cast(BOOL) & y.cast(BOOL),
    "logical_or": lambda x, y: x.cast(BOOL) | y.cast(BOOL),
    "logical_xor": lambda x, y: x.cast(BOOL) ^ y.cast(BOOL),
    "equal": lambda x, y: x.equals(y),
    "not_equal": lambda x, y: ~x.equals(y),
    "greater": lambda x, y: x > y,
    "greater_equal": lambda x, y: x >= y,
    "lesser": lambda x, y: x < y,
    "lesser_equal": lambda x, y: x <= y,
}


@converts(*(op for op, info in OPERATORS.items() if info.onnx and info.action is Action.ELEMENTWISE))
def counterpart(call: OperatorCall) -> Tensor:
    return call.writer.add(call.node.info.onnx, *call.inputs)


@converts(*_FORMULAS)
def formula(call: OperatorCall) -> Tensor:
    # MXNet computes these in floating point, for integers too.
    data = call.data if call.data.dtype.kind == "f" or call.node.op == "square" else call.data.cast(np.float32)
    return _FORMULAS[call.node.op](data).cast(call.dtype)


@converts(*(op for op, info in OPERATORS.items() if info.arithmetic))
def arithmetic(call: OperatorCall) -> Tensor:
    info, operands = call.node.info, [each.cast(call.dtype) for each in call.inputs]
    if info.scalar:
        operands.insert(int(info.scalar == "right"), call.writer.tensor(call.real("scalar"), call.dtype))
    return functools.reduce(_ARITHMETIC[info.arithmetic], operands).cast(call.dtype)


@converts("_copy", "BlockGrad", "_identity_with_attr_like_rhs", "_contrib_gradientmultiplier", "Dropout")
@converts("cast_storage", "Cast", "amp_cast", "amp_multicast")
def copy(call: OperatorCall) -> list[Tensor]:
    return [each.cast(result.dtype) for each, result in zip(call.inputs, call.results)]


@converts("Activation")
def activation(call: OperatorCall) -> Tensor:
    kind = call.word("act_type")
    if kind in _FORMULAS:
        return _FORMULAS[kind](call.data)
    return call.data.then("Softplus" if kind == "softrelu" else OPERATORS[kind].onnx)


@converts("LeakyReLU")
def leaky_relu(call: OperatorCall) -> Tensor:
    x, kind = call.data, call.word("act_type")
    if kind == "prelu":  # its slopes run along axis 1 in MXNet, and along the last axis in ONNX
        slopes = call.inputs[1]
        if slopes.rank > 2:
            raise OperatorError(reason="its slopes have more than two axes")
        return x.then("PRelu", slopes.unsqueeze(*range(slopes.rank, slopes.rank + x.rank - 2)))
    if kind == "gelu":
        return x * ((x / math.sqrt(2)).then("Erf") + 1) * 0.5
    if kind == "selu":
        return x.then("Selu")
    slope = (call.real("lower_bound") + call.real("upper_bound")) / 2 if kind == "rrelu" else call.real("slope")
    return x.then("Elu" if kind == "elu" else "LeakyRelu", alpha=slope)


@converts("_contrib_div_sqrt_dim")
def divided_by_root_of_width(call: OperatorCall) -> Tensor:
    return call.floats / call.data.size(-1).cast(call.dtype).then("Sqrt")


@converts("hard_sigmoid")
def hard_sigmoid(call: OperatorCall) -> Tensor:
    return call.data.then("HardSigmoid", alpha=call.real("alpha"), beta=call.real("beta"))


@converts("clip")
def clip(call: OperatorCall) -> Tensor:
    least, most = call.real("a_min"), call.real("a_max")
    if least > most:
        raise OperatorError(reason="a_min is above a_max")
    if call.dtype.kind != "f":
        least, most = np.clip([least, most], np.iinfo(call.dtype).min, min(np.iinfo(call.dtype).max, 2**62))
    return call.data.then("Clip", least, most)


@converts("smooth_l1")
def smooth_l1(call: OperatorCall) -> Tensor:
    square, size = (call.real("scalar") if call.is_set("scalar") else 1) ** 2, call.floats.then("Abs")
    return (size > 1 / square).where(size - 0.5 / square, size * size * (0.5 * square))


@converts("where")
def where(call: OperatorCall) -> Tensor:
    """A condition with one axis chooses whole rows."""
    condition, if_true, if_false = call.inputs
    return condition.cast(BOOL).unsqueeze(*range(condition.rank, if_true.rank)).where(if_true, if_false)
