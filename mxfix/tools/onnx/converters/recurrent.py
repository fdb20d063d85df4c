"""MXNet's RNN operator, of any depth and in both directions, as ONNX's LSTM, GRU and RNN, or as a Scan."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Node
from mxfix.tools.onnx.writer import OnnxOperand, OnnxWriter, OperatorCall, ScanParts, Tensor, converts


class _Mode(NamedTuple):
    operator: str
    gates: tuple[int, ...]  # where MXNet keeps each gate, in ONNX's order
    activation: str = ""


_MODES = {
    "lstm": _Mode("LSTM", (0, 3, 1, 2)),  # input, output, forget, cell
    "gru": _Mode("GRU", (1, 0, 2)),  # update, reset, new
    "rnn_tanh": _Mode("RNN", (0,), "Tanh"),
    "rnn_relu": _Mode("RNN", (0,), "Relu"),
}


class _Layer(NamedTuple):
    """Each array has the directions on its first axis."""

    input_weights: Any
    state_weights: Any
    biases: Any


def has_projection(node: Node) -> bool:
    return node.attrs.get("projection_size", "None") != "None"


@converts("RNN")
def rnn(writer: OnnxWriter, call: OperatorCall) -> list[Tensor]:
    node, (data, parameters, *states) = call.node, call.inputs
    if node.attrs.get("lstm_state_clip_min", "None") != "None":
        raise OperatorError(reason="ONNX's LSTM has no lstm_state_clip_min")
    if node.flag("use_sequence_length"):
        raise OperatorError(reason="use_sequence_length is not exported")
    if parameters.known is None:
        raise OperatorError(reason="its weights depend on an input")
    if has_projection(node):
        return _projected_lstm(writer, call)
    mode, width = _MODES[node.attrs["mode"]], node.number("state_size", 0)
    directions = 2 if node.flag("bidirectional") else 1
    attributes: dict[str, Any] = {"hidden_size": width, "direction": "bidirectional" if directions == 2 else "forward"}
    if mode.activation:
        attributes["activations"] = [mode.activation] * directions
    if mode.operator == "GRU":
        attributes["linear_before_reset"] = 1
    input_widths = [data.shape[2], *[directions * width] * (node.number("num_layers", 1) - 1)]
    steps, finals = data.value, []
    for depth, layer in enumerate(_unpack(parameters.known, mode, input_widths, width, directions)):
        starts = [_rows(writer, state, depth * directions, directions) for state in states]
        inputs = [steps, *map(writer.constant, layer), "", *starts]
        outputs = [writer.fresh_name() for _ in range(1 + len(states))]
        steps, *final = writer.add_named(mode.operator, inputs, outputs, **attributes)
        steps = _side_by_side(writer, steps, directions, width)
        finals.append(final)
    return [steps, *(writer.add("Concat", *of_layers, axis=0) for of_layers in zip(*finals))]


def _projected_lstm(writer: OnnxWriter, call: OperatorCall) -> list[Tensor]:
    """ONNX's LSTM has no projection. MXNet stores that matrix behind the other two of each layer and direction."""
    node, (data, parameters, *states) = call.node, call.inputs
    width, projected = node.number("state_size", 0), node.number("projection_size", 0)
    directions = 2 if node.flag("bidirectional") else 1
    count = directions * node.number("num_layers", 1)
    flat, biases = np.split(parameters.known, [-count * 8 * width])
    steps, columns, finals = data.value, data.shape[2], []
    matrix = data._replace(shape=data.shape[1:])
    for first in range(0, count, directions):
        sides = []
        for part in range(first, first + directions):
            shapes = [(4 * width, columns), (4 * width, projected), (projected, width)]
            *matrices, flat = np.split(flat, np.cumsum(np.prod(shapes, axis=1)))
            into, across, down = (writer.constant(each.reshape(shape).T) for each, shape in zip(matrices, shapes))
            bias = writer.constant(biases.reshape(count, 2, -1)[part].sum(axis=0))
            step, at = writer.body(), writer.constant(part, np.int64)
            h, c, x = (matrix._replace(value=step.fresh_name()) for _ in range(3))
            gates = step.add("Add", x.value, step.add("MatMul", h.value, across))
            i, f, g, o = step.add_named("Split", [gates], [step.fresh_name() for _ in range(4)], axis=1)
            kept = step.add("Mul", step.add("Sigmoid", f), c.value)
            memory = step.add("Add", kept, step.add("Mul", step.add("Sigmoid", i), step.add("Tanh", g)))
            output = step.add("MatMul", step.add("Mul", step.add("Sigmoid", o), step.add("Tanh", memory)), down)
            parts = ScanParts(
                [writer.add("Gather", state.value, at) for state in states],
                [writer.add("Add", writer.add("MatMul", steps, into), bias)],
                [h, c, x],
                [matrix._replace(value=each) for each in (output, memory, output)],
            )
            *final, side = writer.scan(step, parts, reverse=part > first)
            finals.append([writer.add("Unsqueeze", each, writer.integers(0)) for each in final])
            sides.append(side)
        steps, columns = writer.add("Concat", *sides, axis=2), directions * projected
    return [steps, *(writer.add("Concat", *of_layers, axis=0) for of_layers in zip(*finals))]


def _unpack(flat: Any, mode: _Mode, input_widths: list[int], width: int, directions: int) -> list[_Layer]:
    """MXNet stores the two matrices of each layer and direction in turn, and then the two biases of each."""
    gates, at = len(mode.gates), 0

    def take(columns: int) -> Any:
        nonlocal at
        start, at = at, at + gates * width * columns
        return flat[start:at].reshape(gates, width, columns)[list(mode.gates)].reshape(gates * width, columns)

    matrices = [[(take(columns), take(width)) for _ in range(directions)] for columns in input_widths]
    biases = [[np.concatenate([take(1), take(1)]).ravel() for _ in range(directions)] for _ in input_widths]
    layers = []
    for pairs, of_layer in zip(matrices, biases):
        input_weights, state_weights = zip(*pairs)
        layers.append(_Layer(np.stack(input_weights), np.stack(state_weights), np.stack(of_layer)))
    return layers


def _rows(writer: OnnxWriter, state: OnnxOperand, first: int, count: int) -> Tensor:
    """One layer's part of a state. ONNX starts from zeros if it is left out."""
    if state.is_zero:
        return ""
    return state.value if state.shape[0] == count else writer.slice(state.value, 0, first, first + count)


def _side_by_side(writer: OnnxWriter, steps: Tensor, directions: int, width: int) -> Tensor:
    """From ONNX's (time, direction, batch, width) to MXNet's (time, batch, all widths)."""
    if directions == 1:
        return writer.add("Squeeze", steps, writer.integers(1))
    joined = writer.integers(0, 0, directions * width)
    return writer.add("Reshape", writer.add("Transpose", steps, perm=[0, 2, 1, 3]), joined)
