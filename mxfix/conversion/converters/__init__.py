"""A converter for each operator that can be exported.

To add one, write it in the file of its family, name the attributes that it honours in the operator table, and give it
examples in `tests/converter_examples.py`. A converter reads each size from a tensor, so the file takes any size.
"""

from __future__ import annotations

import functools

from mxfix.conversion.converters import (
    boxes,
    elementwise,
    fills,
    indexing,
    layers,
    recurrent,
    reductions,
    resizing,
    shapes,
    windows,
)
from mxfix.conversion.converters.calls import CONVERTERS, Converter, unhonoured
from mxfix.conversion.converters.users import convert_with
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import Node
from mxfix.host.onnx_converters import users_converter


def converter_for(node: Node) -> Converter:
    """The program's own, or else ours. Raises an OperatorError if there is none, or if ours overlooks an attribute."""
    registered = users_converter(node.op)
    if registered:
        return functools.partial(convert_with, registered)
    if node.op not in CONVERTERS:
        raise OperatorError(reason="there is no converter")
    overlooked = [f"{name}={node.attrs[name]}" for name in unhonoured(node)]
    if overlooked:
        raise OperatorError(reason=f"{' and '.join(overlooked)} cannot be converted")
    return CONVERTERS[node.op]
