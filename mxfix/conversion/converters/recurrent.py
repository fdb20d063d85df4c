"""MXNet's RNN operator, of any depth and in both directions, as ONNX's LSTM, GRU and RNN, or as a Scan."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from mxfix.conversion.converters.calls import OperatorCall, converts
from mxfix.conversion.writer import INT64, OnnxOperand, Tensor, as_numpy
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Node, Shape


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


class _Reordered(NamedTuple):
    """A matrix or bias with the directions on its first axis, and ONNX's order of gates."""

    parameters: OnnxOperand
    spans: list[tuple[int, int]]  # where its parts lie in MXNet's vector
    shape: Shape

    @property
    def dtype(self) -> np.dtype:
        return self.parameters.dtype

    def asnumpy(self) -> np.ndarray:
        """As a constant it is made only when it is read, so that no copy of the weights is held."""
        flat = self.parameters.writer.constants[self.parameters.name]
        return np.concatenate([as_numpy(flat[start:stop]) for start, stop in self.spans]).reshape(self.shape)

    def tensor(self) -> Tensor:
        writer = self.parameters.writer
        if self.parameters.name in writer.constants:
            return writer.constant(self)
        return writer.concat([self.parameters.slice(0, *span) for span in self.spans], 0).reshape(*self.shape)


def has_projection(node: Node) -> bool:
    return node.attrs.get("projection_size", "None") != "None"


@converts("RNN")
def rnn(call: OperatorCall) -> list[Tensor]:
    writer, (data, parameters, *states) = call.writer, call.inputs
    if has_projection(call.node):
        return _projected_lstm(call)
    mode, width = _MODES[call.word("mode")], call.integer("state_size")
    directions = 2 if call.flag("bidirectional") else 1
    attributes: dict[str, Any] = {"hidden_size": width, "direction": "bidirectional" if directions == 2 else "forward"}
    if mode.activation:
        attributes["activations"] = [mode.activation] * directions
    if mode.operator == "GRU":
        attributes["linear_before_reset"] = 1
    input_widths = [data.shape[2], *[directions * width] * (call.integer("num_layers") - 1)]
    steps: Tensor = data
    finals = []
    for depth, layer in enumerate(_unpack(parameters, mode, input_widths, width, directions)):
        starts = [_rows(state, depth * directions, directions) for state in states]
        inputs = [steps, *(each.tensor() for each in layer), None, *starts]
        steps, *final = writer.add_many(mode.operator, inputs, [call.dtype] * (1 + len(states)), **attributes)
        steps = _side_by_side(steps, directions, width)
        finals.append(final)
    return [steps, *(writer.concat(of_layers, 0) for of_layers in zip(*finals))]


def _known(parameters: OnnxOperand) -> np.ndarray:
    known = parameters.known
    if known is None:
        raise OperatorError(reason="its weights depend on an input")
    return known


def _projected_lstm(call: OperatorCall) -> list[Tensor]:
    """ONNX's LSTM has no projection. MXNet stores that matrix behind the other two of each layer and direction."""
    writer, (data, parameters, *states) = call.writer, call.inputs
    width, projected = call.integer("state_size"), call.integer("projection_size")
    directions = 2 if call.flag("bidirectional") else 1
    count = directions * call.integer("num_layers")
    flat, biases = np.split(_known(parameters), [-count * 8 * width])
    steps: Tensor = data
    columns, finals = data.shape[2], []
    for first in range(0, count, directions):
        sides = []
        for part in range(first, first + directions):
            shapes = [(4 * width, columns), (4 * width, projected), (projected, width)]
            *matrices, flat = np.split(flat, np.cumsum(np.prod(shapes, axis=1)))
            into, across, down = (writer.constant(each.reshape(shape).T) for each, shape in zip(matrices, shapes))
            bias = writer.constant(biases.reshape(count, 2, -1)[part].sum(axis=0))
            with writer.body() as step:
                step.variables[:] = h, c, x = [OnnxOperand(writer.fresh(call.dtype), data.shape[1:]) for _ in range(3)]
                i, f, g, o = writer.add_many("Split", [x + h @ across], [call.dtype] * 4, axis=1)
                memory = f.then("Sigmoid") * c + i.then("Sigmoid") * g.then("Tanh")
                output = (o.then("Sigmoid") * memory.then("Tanh")) @ down
                step.results[:] = [OnnxOperand(each, data.shape[1:]) for each in (output, memory, output)]
            starts = [state.then("Gather", writer.tensor(part, INT64)) for state in states]
            *final, side = writer.scan(step, starts, [steps @ into + bias], reverse=part > first)
            finals.append([each.unsqueeze(0) for each in final])
            sides.append(side)
        steps, columns = writer.concat(sides, 2), directions * projected
    return [steps, *(writer.concat(of_layers, 0) for of_layers in zip(*finals))]


def _unpack(
    flat: OnnxOperand, mode: _Mode, input_widths: list[int], width: int, directions: int
) -> list[list[_Reordered]]:
    """The input weights, state weights and biases of each layer.

    MXNet stores the two matrices of each layer and direction in turn, and then the two biases of each.
    """
    rows, at = len(mode.gates) * width, 0

    def take(columns: int) -> list[tuple[int, int]]:
        nonlocal at
        start, at, of_a_gate = at, at + rows * columns, width * columns
        return [(start + gate * of_a_gate, start + (gate + 1) * of_a_gate) for gate in mode.gates]

    def joined(parts: list[list[tuple[int, int]]], *shape: int) -> _Reordered:
        return _Reordered(flat, [span for part in parts for span in part], (directions, *shape))

    matrices = [[take(each) for each in [columns, width] * directions] for columns in input_widths]
    biases = [[take(1) for _ in range(2 * directions)] for _ in input_widths]
    return [
        [joined(pairs[0::2], rows, columns), joined(pairs[1::2], rows, width), joined(of_layer, 2 * rows)]
        for columns, pairs, of_layer in zip(input_widths, matrices, biases)
    ]


def _rows(state: OnnxOperand, first: int, count: int) -> Tensor | None:
    """One layer's part of a state. ONNX starts from zeros if it is left out."""
    if state.is_zero:
        return None
    return state if state.shape[0] == count else state.slice(0, first, first + count)


def _side_by_side(steps: Tensor, directions: int, width: int) -> Tensor:
    """From ONNX's (time, direction, batch, width) to MXNet's (time, batch, all widths)."""
    return steps.squeeze(1) if directions == 1 else steps.transpose(0, 2, 1, 3).reshape(0, 0, directions * width)
