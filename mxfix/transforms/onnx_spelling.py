"""Spells a node's attributes in the one way that MXNet's ONNX converters read correctly."""

from __future__ import annotations

from mxfix.graph.model import Node

# The converters compare these with "True", where MXNet also takes 1 and "true".
_FLAGS = frozenset(
    [
        "bidirectional",
        "count_include_pad",
        "flatten",
        "global_pool",
        "is_ascend",
        "keepdims",
        "no_bias",
        "reverse",
        "squeeze_axis",
        "state_outputs",
        "transpose_a",
        "transpose_b",
        "use_length",
        "use_sequence_length",
    ]
)
# For these the converters assume other defaults than the operators do.
_MISASSUMED = ("flatten", "knorm", "no_bias")
# The converters reject these, though they say no more than the default does.
_SAY_NOTHING = {("layout", "None"), ("layout", "NCW"), ("target_shape", "()"), ("target_shape", "[]")}


def spelled_for_onnx(node: Node) -> dict[str, str]:
    attrs = {**{name: node.text(name) for name in _MISASSUMED if name in node.info.defaults}, **node.attrs}
    attrs.update({name: str(node.flag(name)) for name in _FLAGS & set(node.attrs)})
    return {name: value for name, value in attrs.items() if (name, value) not in _SAY_NOTHING}
