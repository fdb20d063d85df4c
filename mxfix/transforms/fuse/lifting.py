"""One step's operator, applied to all steps at once. Time is a new first axis, so other axes move up by one."""

from __future__ import annotations

from typing import Callable, NamedTuple, Optional, Sequence

from mxfix.graph.builder import Edge, Term, make
from mxfix.graph.model import Node, Shape
from mxfix.graph.op_info import Action, Role, Trait
from mxfix.transforms.fuse.building import reshape

# Operators with these actions only need their axes moved up.
_ALONG_AXES = (Action.RESHAPE, Action.TRANSPOSE, Action.REVERSE, Action.SLICE, Action.REDUCE, Action.NORMALISE)
_MOST_AXES = 5  # that MXNet broadcasts and transposes


class Operand(NamedTuple):
    value: Edge
    shape: Shape  # in one step
    steps: bool  # whether `value` holds all steps, or what each of them reads


Rule = Callable[[Node, Sequence[Operand]], Optional[Edge]]


def lift(node: Node, operands: Sequence[Operand], result: Shape, *, in_inference: bool) -> Edge | None:
    """None if there is no rule for the operator. At least one operand steps; `result` is one step's shape."""
    rule = _rule(node, operands) or (_rule_in_inference(node, operands, result) if in_inference else None)
    return rule(node, operands) if rule and len(result) < _MOST_AXES and _keeps_an_axis(node, operands) else None


def repeated(operand: Operand, like: Edge) -> Edge:
    """The operand for each step of `like`."""
    if operand.steps:
        return operand.value
    zeros = make("zeros_like", make("slice_axis", reshape(like, 0, -1), axis=1, begin=0, end=1))
    spread = reshape(zeros, 0, *[1] * len(operand.shape))
    return make("broadcast_add", spread, make("expand_dims", operand.value, axis=0))


def _rule(node: Node, operands: Sequence[Operand]) -> Rule | None:
    """Losses have none: they scale their gradients by what they are given at once."""
    only_the_first_steps = not any(operand.steps for operand in operands[1:])
    if node.op in _WITH_FIXED_WEIGHTS:
        return _WITH_FIXED_WEIGHTS[node.op] if only_the_first_steps else None
    if node.is_merge or node.op == "pick":
        return _side_by_side
    if node.action in (Action.COPY, Action.ELEMENTWISE) and len(operands) == 1:
        return _unchanged
    if node.info.arithmetic:
        return _binary
    moves_up = node.info.axes and node.action in _ALONG_AXES and not node.slots(Role.LENGTHS)
    return _with_axes_moved if moves_up and only_the_first_steps else None


def _rule_in_inference(node: Node, operands: Sequence[Operand], result: Shape) -> Rule | None:
    only_the_first_steps = not any(operand.steps for operand in operands[1:])
    if node.op == "SliceChannel":
        return _with_axes_moved if len(result) == len(operands[0].shape) - node.flag("squeeze_axis") else None
    if node.op == "where" and all(operand.shape == result for operand in operands):
        return _in_step
    normalises = Role.STATISTIC in node.info.inputs and node.number("axis", 1) % len(result) > 0
    takes_rows = (node.has(Trait.BATCH_FIRST) or normalises) and len(result) > 1
    is_paired = node.op == "batch_dot"  # a fixed operand would have to be copied for each step
    return (
        _as_more_rows
        if takes_rows and (all(each.steps for each in operands) if is_paired else only_the_first_steps)
        else None
    )


def _keeps_an_axis(node: Node, operands: Sequence[Operand]) -> bool:
    """MXNet gives (1,) where no axis is left, and would not for all steps at once."""
    if (node.action is not Action.REDUCE and node.op != "squeeze") or node.flag("keepdims"):
        return not node.flag("exclude")
    return max(1, len(node.numbers("axis"))) < len(operands[0].shape) and not node.flag("exclude")


def _like(node: Node, values: Sequence[Edge], **changed: object) -> Edge:
    value = make(node.op, *values)
    value.term.attrs = Term.like(node, (), **changed).attrs
    return value


def _unchanged(node: Node, operands: Sequence[Operand]) -> Edge:
    return _like(node, [operand.value for operand in operands])


def _binary(node: Node, operands: Sequence[Operand]) -> Edge:
    if all(operand.steps for operand in operands) and node.action is Action.ELEMENTWISE:
        return _unchanged(node, operands)
    rank = max(len(operand.shape) for operand in operands)
    values = []
    for operand in operands:
        value = operand.value
        for _ in range(rank - len(operand.shape) + (not operand.steps)):
            value = make("expand_dims", value, axis=int(operand.steps))
        values.append(value)
    return make(f"broadcast_{node.info.arithmetic}", *values)


def _all_stepping(operands: Sequence[Operand]) -> list[Operand]:
    like = next(operand for operand in operands if operand.steps)
    return [each._replace(value=repeated(each, like.value)) for each in operands]


def _side_by_side(node: Node, operands: Sequence[Operand]) -> Edge | None:
    return _with_axes_moved(node, _all_stepping(operands))


def _in_step(node: Node, operands: Sequence[Operand]) -> Edge:
    return _unchanged(node, _all_stepping(operands))


def _as_more_rows(node: Node, operands: Sequence[Operand]) -> Edge:
    data = operands[0].value
    rows = _like(node, [reshape(each.value, -3, -2) if each.steps else each.value for each in operands])
    return make("reshape_like", rows, data, lhs_begin=0, lhs_end=1, rhs_begin=0, rhs_end=2)


def _with_axes_moved(node: Node, operands: Sequence[Operand]) -> Edge | None:
    moved: dict[str, object] = {}
    for name in node.info.axes:
        axes = [axis + (axis >= 0) for axis in node.axes(name)]
        if not axes:
            return None
        moved[name] = axes[0] if len(axes) == 1 else tuple(axes)
    return _like(node, [operand.value for operand in operands], **moved)


def _fully_connected(node: Node, operands: Sequence[Operand]) -> Edge:
    data, *weights = operands
    flattens = node.flag("flatten") and len(data.shape) != 2
    values = [reshape(data.value, 0, 0, -1) if flattens else data.value, *(each.value for each in weights)]
    return _like(node, values, flatten=False)


def _dot(node: Node, operands: Sequence[Operand]) -> Edge | None:
    is_plain = not node.flag("transpose_a") and all(len(operand.shape) == 2 for operand in operands)
    return _unchanged(node, operands) if is_plain else None


def _reshape(node: Node, operands: Sequence[Operand]) -> Edge | None:
    codes = (0, -1) if node.op == "Flatten" else node.numbers("shape")
    return reshape(operands[0].value, 0, *codes) if codes and not node.flag("reverse") else None


def _dropout(node: Node, operands: Sequence[Operand]) -> Edge:
    shared = tuple(axis + 1 for axis in node.numbers("axes") if axis is not None)
    return _like(node, [operands[0].value], **({"axes": shared} if shared else {}))


def _leaky_relu(node: Node, operands: Sequence[Operand]) -> Edge | None:
    return None if node.attrs.get("act_type") in ("prelu", "rrelu") else _unchanged(node, operands)


def _softmax_activation(node: Node, operands: Sequence[Operand]) -> Edge | None:
    return make("softmax", operands[0].value, axis=-1) if len(operands[0].shape) == 2 else None


_WITH_FIXED_WEIGHTS: dict[str, Rule] = {
    "Dropout": _dropout,
    "Embedding": _unchanged,
    "Flatten": _reshape,
    "FullyConnected": _fully_connected,
    "LeakyReLU": _leaky_relu,
    "Reshape": _reshape,
    "SoftmaxActivation": _softmax_activation,
    "dot": _dot,
    "one_hot": _unchanged,
}
