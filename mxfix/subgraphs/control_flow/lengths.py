"""`RNN` with `use_sequence_length`, written with operators that heed lengths on the CPU. MXNet's own ignores them.

Each direction of each layer is a plain `RNN`, for which every sequence is put first and its padding last.
"""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple

from mxfix import events, host
from mxfix.errors import GraphError
from mxfix.graph.model import is_true
from mxfix.graph.operators import gate_count
from mxfix.host import mx
from mxfix.host.types import Symbol

Tensor = Any  # an NDArray or a Symbol
_NOT_WRITTEN_OUT = "projection_size", "lstm_state_clip_min", "lstm_state_clip_max"


def refusal(name: str, obstacle: str) -> Exception:
    message = f"{name} asks for use_sequence_length, which on the CPU cannot be heeded {obstacle}."
    remedy = "Use Gluon's cell.unroll(valid_length=...), or run sequences of one length together."
    return events.refusal(events.Notice(events.REFUSE, "sequence lengths ignored", message, remedy, GraphError))


class _Weights(NamedTuple):
    matrices: Tensor  # for the input, and then for the state
    biases: Tensor


class OverLengths:
    """`F` is `mx.nd` or `mx.sym`, and `attrs` are those of the operator."""

    def __init__(self, F: Any, attrs: Mapping[str, Any], name: str) -> None:
        self.F, self.mode, self.width = F, str(attrs["mode"]), int(attrs["state_size"])
        self.layers, self.directions = int(attrs["num_layers"]), 1 + is_true(attrs.get("bidirectional"))
        self.dropout, self.gives_states = float(attrs.get("p") or 0), is_true(attrs.get("state_outputs"))
        self.rows = gate_count(self.mode) * self.width
        options = [each for each in _NOT_WRITTEN_OUT if str(attrs.get(each)) != "None"]
        if options or host.rnn_rejects_lengths():
            raise refusal(name, f"together with {options[0]}" if options else "before MXNet 1.7")

    def outputs(self, data: Tensor, parameters: Tensor, *rest: Tensor) -> list[Tensor]:
        """What the operator gives for these inputs on a GPU: zeros for the padding, and each sequence's last state."""
        F, (*starts, lengths) = self.F, rest
        # The sequence operators read out of bounds at a length above the data's, and two of them at 0.
        steps = F.cast(F.ones_like(F.slice_axis(data, axis=2, begin=0, end=1)), dtype="float32")
        counted = F.SequenceMask(steps, F.relu(F.cast(lengths, dtype="float32")), use_sequence_length=True)
        self.counts = F.BlockGrad(F.sum(counted, axis=(0, 2)))
        self.lengths = {"sequence_length": self.counts, "use_sequence_length": True}
        self.from_one = {**self.lengths, "sequence_length": F.BlockGrad(F.relu(self.counts - 1) + 1)}
        data, ends = F.SequenceMask(data, **self.lengths), []
        for layer in range(self.layers):
            data = F.Dropout(data, p=self.dropout) if layer and self.dropout else data
            results = []
            for direction in range(self.directions):
                unit = layer * self.directions + direction
                own = [F.slice_axis(start, axis=0, begin=unit, end=unit + 1) for start in starts]
                steps = self._reversed(data) if direction else data
                steps, end = self._run(steps, self._weights(parameters, layer, direction), own)
                results.append(self._reversed(steps) if direction else steps)
                ends.append(end)
            data = F.SequenceMask(F.concat(*results, dim=2), **self.lengths)
        return [data, *(F.stack(*states) for states in zip(*ends))]

    def _reversed(self, steps: Tensor) -> Tensor:
        """`SequenceReverse` may leave the padding of its result, and of its gradient, unwritten."""
        F = self.F
        return F.SequenceMask(F.SequenceReverse(F.SequenceMask(steps, **self.lengths), **self.from_one), **self.lengths)

    def _weights(self, parameters: Tensor, layer: int, direction: int) -> _Weights:
        """All matrices come before all biases. Only the first layer's size is unknown, so places count from the end."""
        F, units = self.F, self.layers * self.directions
        later = self.rows * (self.directions + 1) * self.width  # the matrices of one direction of a later layer

        def part(values: Tensor, begin: int, end: int) -> Tensor:
            return F.slice_axis(values, axis=0, begin=begin, end=end or None)

        to_biases = -2 * self.rows * units
        to_next_layer = to_biases - later * self.directions * (self.layers - 1 - layer)
        matrices = part(parameters, to_next_layer - later * self.directions if layer else 0, to_next_layer)
        own = part(F.reshape(matrices, shape=(self.directions, -1)), direction, direction + 1)
        begin = to_biases + 2 * self.rows * (layer * self.directions + direction)
        return _Weights(F.reshape(own, shape=(-1,)), part(parameters, begin, begin + 2 * self.rows))

    def _run(self, steps: Tensor, weights: _Weights, starts: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        F = self.F
        outputs = F.RNN(steps, F.concat(*weights, dim=0), *starts, state_size=self.width, num_layers=1, mode=self.mode)
        if not self.gives_states:
            return outputs, []
        last = F.where(self.counts, F.SequenceLast(outputs, **self.from_one), F.reshape(starts[0], shape=(-3, 0)))
        return outputs, [last, *([self._last_cell(steps, outputs, weights, *starts)] if self.mode == "lstm" else [])]

    def _last_cell(self, steps: Tensor, outputs: Tensor, weights: _Weights, state: Tensor, cell: Tensor) -> Tensor:
        """An LSTM shows its cell only after the padding. It is the sum of what each step wrote and none forgot."""
        F, recurrent = self.F, self.rows * self.width
        earlier = F.slice_axis(F.concat(state, outputs, dim=0), axis=0, begin=0, end=-1)
        matrices = [
            F.slice_axis(weights.matrices, axis=0, begin=a, end=b) for a, b in ((0, -recurrent), (-recurrent, None))
        ]
        parts = [
            F.FullyConnected(
                values, F.reshape(matrix, shape=(self.rows, -1)), bias, num_hidden=self.rows, flatten=False
            )
            for values, matrix, bias in zip((steps, earlier), matrices, F.split(weights.biases, num_outputs=2, axis=0))
        ]
        enter, forget, candidate, _ = F.split(parts[0] + parts[1], num_outputs=4, axis=2)
        written = F.concat(cell, F.SequenceMask(F.sigmoid(enter) * F.tanh(candidate), **self.lengths), dim=0)
        # Minus the logarithm of each forget gate, summed over all later steps.
        lost = F.concat(
            F.SequenceMask(F.Activation(-forget, act_type="softrelu"), **self.lengths), F.zeros_like(cell), dim=0
        )
        return F.sum(F.exp(-F.reverse(F.cumsum(F.reverse(lost, axis=0), axis=0), axis=0)) * written, axis=0)


def listed_last(lengths: Symbol, others: list[Symbol]) -> Symbol:
    """The same lengths, computed so that a graph lists them after the others, as the operator does."""
    firsts = [mx.sym.slice_axis(mx.sym.reshape(each, shape=(-1,)), axis=0, begin=0, end=1) for each in others]
    joined = mx.sym.concat(*(mx.sym.cast(each, dtype="float32") for each in (*firsts, lengths)), dim=0)
    return mx.sym.BlockGrad(mx.sym.slice_axis(joined, axis=0, begin=len(firsts), end=None))


def only_in_float32(state: Symbol) -> Symbol:
    """The same state, in a graph that binds in no other type. In float64, MXNet's `RNN` gives wrong gradients."""
    return mx.sym.broadcast_add(state, mx.sym.zeros((1,), dtype="float32"), name="with_lengths_needs_float32")
