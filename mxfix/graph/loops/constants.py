"""Whether the old length may be hiding in the graph.

Reproducing a graph at its own length proves nothing about its constants, so only operators known to be free of
the length pass. Comparing each shape at the old and the new length shows which axes are time, even where a width
or the batch size happens to equal the length.
"""

from __future__ import annotations

from typing import Collection, Optional, Tuple

from mxfix.graph.loops.emit import Emitter, Witness
from mxfix.graph.loops.sources import FEWEST_STEPS, Obstacle
from mxfix.graph.model import MERGES, SLICES, Node, Shape, Shapes, size

# Their attributes, apart from _SCALARS, are axes, modes, or widths that a weight pins down.
_FREE = frozenset(
    """
    Activation BatchNorm BlockGrad Cast CTCLoss Convolution Deconvolution Dropout Embedding Flatten FullyConnected
    InstanceNorm L2Normalization LayerNorm LeakyReLU LinearRegressionOutput LogisticRegressionOutput
    MAERegressionOutput MakeLoss RNN SequenceLast SequenceMask SequenceReverse SoftmaxActivation SoftmaxOutput
    SwapAxis _contrib_CTCLoss _contrib_div_sqrt_dim _copy _equal _greater _greater_equal _lesser _lesser_equal
    _maximum _minimum _not_equal _power _rnn_param_concat abs amp_cast amp_multicast argmax argmin batch_dot
    broadcast_like clip cos dot erf exp expand_dims expm1 log log1p log_softmax make_loss max mean min negative
    norm one_hot ones_like pick prod reciprocal relu reshape_like reverse rsqrt sigmoid sign sin slice_like
    smooth_l1 softmax softmax_cross_entropy softsign sqrt square squeeze sum take tanh transpose where zeros_like
    """.split()  # noqa: SIM905
)
_FILLS = frozenset(["_zeros", "_ones", "_full"])
_PIN_THEIR_INPUTS = frozenset(["FullyConnected", "Convolution", "RNN", "where", "dot"])
_SCALARS = ("scalar", "a_min", "a_max", "grad_scale", "temperature")
_LABELLED = ("Output", "CTCLoss", "cross_entropy")

# How many values lie before and after the factor that is time, within its axis.
Factors = Tuple[int, int]
Pair = Tuple[Optional[Shape], Optional[Shape]]


def _time_axes(pair: Pair) -> list[int]:
    old, new = pair
    return [axis for axis, (was, now) in enumerate(zip(old or (), new or ())) if was != now]


class Inspection:
    def __init__(
        self, emitter: Emitter, old: Shapes, new: Shapes, given: Collection[str], vouched: Collection[str]
    ) -> None:
        self.emitter, self.loops, self.graph = emitter, emitter.loops, emitter.loops.graph
        self.old, self.new, self.given, self.vouched = old, new, given, frozenset(vouched)
        self.lengths = [source.length for source in emitter.lengths]
        self.from_variables = self.graph.downstream(i for i, node in enumerate(self.graph.nodes) if node.is_variable)
        self.factors: dict[object, Factors] = {}

    def run(self) -> None:
        """Raises an Obstacle at the first operator that cannot be cleared."""
        for origin, witness in self.emitter.witnesses.items():
            node = self.graph.nodes[witness.old]
            inputs = [(self.old.get(old), self.new.get(new)) for old, new in witness.inputs]
            output = self.old.get((witness.old, 0)), self.new.get((witness.new, 0))
            factors = self.factors[origin] = self._factors(node, witness, inputs, output)
            if node.is_variable:
                self._check_variable(witness.old, output)
            elif node.op == "Reshape" and output[1] and inputs[0][1] and size(output[1]) != size(inputs[0][1]):
                raise Obstacle(node.name, f"reshapes to {node.attrs.get('shape')}, which holds the old length")
            elif not self.vouched & {node.op, *witness.names}:
                reason = self._reason(node, witness, inputs, output, factors)
                if reason:
                    raise Obstacle(node.name, reason)

    def _check_variable(self, index: int, shapes: Pair) -> None:
        name = self.graph.nodes[index].name
        readers = [self.graph.nodes[reader] for reader in self.graph.readers[index]]
        is_label = name.endswith("label") or all(
            reader.op.endswith(_LABELLED) and reader.inputs[0][0] != index for reader in readers
        )
        if name in self.given or is_label:
            return
        if _time_axes(shapes):
            raise Obstacle(
                readers[0].name, f"needs {name!r} to be {shapes[1]} at the new length, and it is {shapes[0]}"
            )
        copied = [r for r in self.graph.readers[index] if r in self.emitter.witnesses and not self.loops.is_repeated(r)]
        if (
            len({self.loops.twins[reader] for reader in copied}) >= FEWEST_STEPS
            and self.graph.nodes[copied[-1]].name not in self.vouched
        ):
            reason = (
                f"is one of {len(copied)} that read {name!r} outside any loop over an input; that may be the length"
            )
            raise Obstacle(self.graph.nodes[copied[-1]].name, reason)

    def _factors(self, node: Node, witness: Witness, inputs: list[Pair], output: Pair) -> Factors:
        """(0, 0) if a reshape has cut across time."""
        axes, old = _time_axes(output), output[0]
        if len(axes) != 1 or old is None:
            return 1, 1
        axis = axes[0]
        timed = [(entry, pair) for (_, entry), pair in zip(witness.inputs, inputs) if len(_time_axes(pair)) == 1]
        if not timed:
            steps = [shape[axis] for shape, _ in inputs if shape and node.op == "Concat"]
            return 1, steps[-1] if steps else self._values_in_a_step(node, output, axis)
        entry, pair = timed[0]
        outer, inner = self.factors[self.emitter.origins[entry[0]]]
        if node.op not in ("Reshape", "Flatten"):
            return outer, inner
        shape, before = pair[0] or (), _time_axes(pair)[0]
        outer, spare_outer = divmod(outer * size(shape[:before]), size(old[:axis]))
        inner, spare_inner = divmod(inner * size(shape[before + 1 :]), size(old[axis + 1 :]))
        return (0, 0) if spare_outer or spare_inner else (outer, inner)

    def _values_in_a_step(self, node: Node, output: Pair, axis: int) -> int:
        """An input may come flattened, with several values for each step."""
        old, new = output
        for source, length in self.emitter.lengths.items():
            if node.is_variable and old and new and old[axis] * length == new[axis] * source.length:
                return max(1, old[axis] // source.length)
        return 1

    def _reason(self, node: Node, witness: Witness, inputs: list[Pair], output: Pair, factors: Factors) -> str | None:
        for name in (*_SCALARS, *(["value"] if node.op == "_full" else [])):
            if node.attrs.get(name, "None") != "None" and float(node.attrs[name]) not in (0, 1, -1):
                return f"holds the constant {node.attrs[name]}, which may come from the length"
        if node.op in _FREE or node.op.startswith("elemwise_") or node.op.endswith("_scalar"):
            return None
        if node.op.startswith("broadcast_") and len(inputs) == 2:
            return self._broadcast(inputs)
        if node.op in MERGES:
            return self._merge(node, witness, inputs, output)
        if node.op in _FILLS:
            return self._fill(node, witness)
        if node.op == "Reshape":
            return self._reshape(node, inputs[0], output, factors)
        if node.op in SLICES or node.op == "SliceChannel":
            place = self.loops.place((witness.old, 0))
            return None if place and not place.series.members else self._cut(node, inputs[0])
        if node.op == "Pooling":
            along_time = any(axis > 1 for axis in _time_axes(inputs[0])) and not node.flag("global_pool")
            return f"pools over time with the fixed kernel {node.attrs.get('kernel')}" if along_time else None
        return f"is a {node.op}, which is not known to be free of the length"

    def _broadcast(self, inputs: list[Pair]) -> str | None:
        """At length 1, broadcasting would hide that the other operand has kept the old length."""
        (old_left, new_left), (old_right, new_right) = ((old or (), new or ()) for old, new in inputs)
        for sizes in zip(old_left[::-1], old_right[::-1], new_left[::-1], new_right[::-1]):
            if sizes[0] == sizes[1] > 1 and sizes[2] != sizes[3]:
                return f"has an operand that keeps the old length, {sizes[0]}"
        return None

    def _merge(self, node: Node, witness: Witness, inputs: list[Pair], output: Pair) -> str | None:
        if len(node.inputs) >= FEWEST_STEPS and len({(self.loops.twins[i], out) for i, out in node.inputs}) == 1:
            return f"repeats one input {len(node.inputs)} times, which may be the length"
        for axis in _time_axes(output) if node.op == "Concat" else ():
            sizes = [
                (old[0] in self.from_variables, pair[0][axis])
                for (old, _), pair in zip(witness.inputs, inputs)
                if pair[0]
            ]
            for from_variables, extent in sizes:
                if not from_variables and extent > 1 and (True, extent) not in sizes:
                    return f"pads the time axis by {extent}, which may come from the length"
        return None

    def _fill(self, node: Node, witness: Witness) -> str | None:
        """An initial state may be as wide as the sequence is long; its readers hold it to the right size."""
        extents = [extent for extent in node.numbers("shape") if extent and extent > 1]
        if not any(abs(extent - length) <= 1 or extent % length == 0 for extent in extents for length in self.lengths):
            return None
        for index in self.graph.readers[witness.old]:
            reader = self.graph.nodes[index]
            pins = reader.op in _PIN_THEIR_INPUTS or reader.op.startswith("elemwise_") or self.loops.is_repeated(index)
            if not pins or index not in self.from_variables:
                return f"has the fixed shape {node.attrs['shape']}, which may hold the length"
        return None

    def _reshape(self, node: Node, before: Pair, after: Pair, factors: Factors) -> str | None:
        spec = node.numbers("shape") + node.numbers("target_shape")
        if not any(number and number > 1 for number in spec):
            return None
        axes = len(_time_axes(before)), len(_time_axes(after))
        if None in before or axes not in ((0, 0), (1, 1)) or factors == (0, 0):
            return f"reshapes to {spec}, which may hold the length"
        return None

    def _cut(self, node: Node, sequence: Pair) -> str | None:
        if sequence[0] is None or sequence[1] is None:
            return "cuts an input whose shape was not given"
        time, rank = _time_axes(sequence), len(sequence[0])
        if node.op == "SliceChannel":
            return (
                "splits the time axis into a fixed number of parts" if node.number("axis", 1) % rank in time else None
            )
        for axis, (begin, end) in node.slice_bounds().items():
            keeps_meaning = ((begin or 0) in (0, 1) and end in (None, -1)) or (begin or 0, end) in ((0, 1), (-1, None))
            # A table of positions cut to the length, or an input cropped to it.
            crops = end is not None and end < sequence[1][axis] and not begin and end in self.lengths
            if not keeps_meaning and (axis % rank in time or (crops and not self._rest_is_read(node))):
                return f"slices {begin}:{end} along an axis that may be time"
        return None

    def _rest_is_read(self, node: Node) -> bool:
        """Gates are cut from one tensor by several slices."""
        return len(self.graph.readers[node.inputs[0][0]]) > 1
