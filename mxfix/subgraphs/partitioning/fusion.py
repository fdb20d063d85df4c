"""Where MKLDNN's fusion can change a value, judged from the graph alone.

Its passes join a chain of operators into one that has only the chain's last value. They mean to stop at a value that
something else reads, but overlook outputs of the graph and readers that are already taken. Whether they do can depend
on addresses in memory, so a hazard says only that the partition has to be checked.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Collection, Iterable, Iterator, NamedTuple

from mxfix.graph import roles
from mxfix.graph.model import Entry, Graph, Node
from mxfix.graph.op_info import Trait
from mxfix.subgraphs.partitioning import quantized
from mxfix.subgraphs.partitioning.quantized import DEQUANTIZE, REQUANTIZE

_ACTIVATIONS = frozenset(["Activation", "LeakyReLU", "clip"])
_LAYERS = ("Convolution", "FullyConnected")
_FUSED_LAYERS = ("_sg_mkldnn_conv", "_sg_mkldnn_fully_connected")
_QUANTIZED = (
    *(*_FUSED_LAYERS, "_sg_mkldnn_selfatt_qk", "_sg_mkldnn_selfatt_valatt"),
    *("_contrib_quantized_elemwise_add", "_contrib_quantized_elemwise_mul"),
)
# What may come next in a chain. A chain starts at a layer, or at a quantized operator.
_FOLLOWERS = {
    "Convolution": _ACTIVATIONS | {"BatchNorm", "elemwise_add"},
    "BatchNorm": _ACTIVATIONS | {"elemwise_add"},
    "elemwise_add": _ACTIVATIONS,
    "FullyConnected": _ACTIVATIONS | {"square", "sqrt", "exp", "abs"},
    **dict.fromkeys(_QUANTIZED, frozenset([REQUANTIZE, DEQUANTIZE])),
    REQUANTIZE: frozenset([DEQUANTIZE]),
}
_STARTS = frozenset([*_LAYERS, *_QUANTIZED])
# The attributes of other operators do not matter here.
READS_ATTRIBUTES_OF = frozenset(["BatchNorm", "Dropout"])
_OUTPUT = -1  # as a reader

SHARED = "something else reads the value between them"
IDENTITIES = "two identities in a row are replaced by a new input"
OTHER_AXIS = "it is folded into the weights as if it normalised the channels"
STATISTICS = "its mean and variance are outputs"
CHANGING_WEIGHTS = "its weights change from call to call, and the fused operator keeps the first"


class Hazard(NamedTuple):
    """An operator that must not be joined to `source`; or, without one, must not be replaced at all."""

    operator: int
    source: int | None
    reason: str

    def is_quantized(self, graph: Graph) -> bool:
        return self.source is not None and graph.nodes[self.operator].op in (REQUANTIZE, DEQUANTIZE)


class Copying(NamedTuple):
    """A fused layer, which copies its weights at its first run."""

    sources: frozenset[str]  # the variables behind those weights
    triggers: frozenset[str]  # a write to one of these makes it copy them all again


def copying_layers(graph: Graph) -> list[Copying]:
    """Those of a partitioned graph. Only a convolution that holds a `BatchNorm` notices writes, to its own weights."""

    def names(nodes: Iterable[int]) -> frozenset[str]:
        return frozenset(graph.nodes[index].name for index in nodes if graph.nodes[index].is_variable)

    found = []
    for node in graph.nodes:
        if node.op in _FUSED_LAYERS and not node.flag("quantized"):
            weights = [source for source, _ in node.inputs[1 : -1 if node.flag("with_sum") else None]]
            found.append(Copying(names(graph.upstream(weights)), names(weights[:-4] if node.flag("with_bn") else ())))
    return found


def is_identity(node: Node) -> bool:
    """Whether it hands on its input in inference. From 1.9, such operators are removed before fusing."""
    return node.op == "_copy" or (node.op == "Dropout" and node.attrs.get("mode") != "always")


def origins(graph: Graph) -> dict[int, Entry]:
    """For each identity, the value that it hands on."""
    found: dict[int, Entry] = {}
    for index, node in enumerate(graph.nodes):
        if is_identity(node):
            found[index] = found.get(node.inputs[0][0], node.inputs[0])
    return found


def hazards(graph: Graph, inputs: Collection[str] = ()) -> list[Hazard]:
    """`inputs` are variables that are known to change from call to call."""
    origin, changing = origins(graph), _changing(graph, inputs)
    readings = _readings(graph, origin)
    found, chained = [], set()
    for index, node in enumerate(graph.nodes):
        if node.is_variable:
            continue
        if node.op in _STARTS:
            chained.add(index)
            if node.op in _LAYERS and _has_weights_among(node, changing):
                found.append(Hazard(index, None, CHANGING_WEIGHTS))
        elif index in origin:
            source = node.inputs[0][0]
            if graph.nodes[source].op in ("_copy", "Dropout"):
                found.append(Hazard(index, source, IDENTITIES))
        else:
            for source in {origin.get(entry[0], entry)[0] for entry in node.inputs} & chained:
                if node.op in _FOLLOWERS.get(graph.nodes[source].op, ()):
                    chained.add(index)
                    reason = SHARED if _is_shared(readings[source]) else _objection(graph, node, source, changing)
                    found += [] if reason is None else [Hazard(index, source, reason)]
    return found


def shared_values(graph: Graph) -> Iterator[Hazard]:
    """For a backend whose chains are not known: each reading of a result that has other readers."""
    for source, readings in _readings(graph, origins(graph)).items():
        if _is_shared(readings) and not graph.nodes[source].is_variable:
            yield from (Hazard(reader, source, SHARED) for reader in dict(readings) if reader != _OUTPUT)


def _readings(graph: Graph, origin: dict[int, Entry]) -> dict[int, list[Entry]]:
    """For each node, its readers once the identities are gone, each with the output that it reads."""
    found = defaultdict(list)
    for reader, entries in [*enumerate(node.inputs for node in graph.nodes), (_OUTPUT, graph.heads)]:
        if reader not in origin:
            for entry in entries:
                source, output = origin.get(entry[0], entry)
                found[source].append((reader, output))
    return found


def _is_shared(readings: list[Entry]) -> bool:
    """A sum of a value with itself reads it twice. A quantized value is three outputs with one reader."""
    return len(readings) > 1 and (len(dict(readings)) > 1 or len(set(readings)) < len(readings))


def _objection(graph: Graph, node: Node, source: int, changing: set[int]) -> str | None:
    if node.op == REQUANTIZE:
        return quantized.fault_in_eight_bits(graph, graph.nodes[source])
    if node.op != "BatchNorm":
        return None
    if node.flag("output_mean_var"):
        return STATISTICS
    if _has_weights_among(node, changing):
        return CHANGING_WEIGHTS
    axis, kernel = node.attrs.get("axis", "1"), graph.nodes[source].numbers("kernel")  # an outline has no kernel
    return None if axis == "1" or (kernel and axis == str(-1 - len(kernel))) else OTHER_AXIS


def _has_weights_among(node: Node, values: set[int]) -> bool:
    return bool(values) and any(source in values for source, _ in node.inputs[1:])


def _changing(graph: Graph, inputs: Collection[str]) -> set[int]:
    """The weights of layers that come from an input, from the data of a layer, or from random numbers."""
    layers = [node for node in graph.nodes if node.op in _LAYERS or node.op == "BatchNorm"]
    weights = {source for node in layers for source, _ in node.inputs[1:]}
    if all(graph.nodes[index].is_variable and graph.nodes[index].name not in inputs for index in weights):
        return set()
    starts, changing = set(graph.variables(inputs or roles.data_of_layers(graph))), set()
    for index, node in enumerate(graph.nodes):
        follows = not node.info.reads_only_shapes and any(source in changing for source, _ in node.inputs)
        if follows or index in starts or (node.has(Trait.RANDOM) and not is_identity(node)):
            changing.add(index)
    return weights & changing
