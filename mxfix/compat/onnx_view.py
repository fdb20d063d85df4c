"""A private view of the `onnx` package, as MXNet's exporter knew it. The user's `onnx` is unchanged."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

# MXNet's converters write the operators as this opset defines them.
OPSET = 13
IR_VERSION = 7
_DTYPES = ("float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")


def private_onnx(name: str) -> Any:
    """What MXNet gets when it imports `name`, or None for the real module."""
    if name == "onnx":
        return onnx_view()
    return getattr(onnx_view(), name[len("onnx.") :]) if name in ("onnx.helper", "onnx.mapping") else None


@functools.lru_cache(maxsize=None)
def onnx_view() -> ModuleType:
    import onnx

    return _overlay(
        onnx,
        mapping=getattr(onnx, "mapping", None) or _mapping(),
        helper=_overlay(onnx.helper, make_model=_make_model, make_tensor=_make_tensor),
        checker=_overlay(onnx.checker, check_graph=_check_graph),
    )


def _overlay(module: ModuleType, **replaced: Any) -> ModuleType:
    view = ModuleType(module.__name__)
    vars(view).update(replaced, __getattr__=functools.partial(getattr, module))
    return view


def _mapping() -> ModuleType:
    import numpy
    import onnx

    codes = {dtype: onnx.helper.np_dtype_to_tensor_dtype(dtype) for dtype in map(numpy.dtype, [*_DTYPES, "bool"])}
    mapping = ModuleType("onnx.mapping")
    vars(mapping).update(
        NP_TYPE_TO_TENSOR_TYPE=codes, TENSOR_TYPE_TO_NP_TYPE={code: dtype for dtype, code in codes.items()}
    )
    return mapping


def _make_tensor(name: str, data_type: int, dims: Any, vals: Any, raw: bool = False) -> Any:
    """MXNet hands over half-precision constants as bit patterns, which a later onnx takes for numbers."""
    import numpy
    import onnx

    make_tensor = onnx.helper.make_tensor
    if data_type == onnx.TensorProto.FLOAT16 and not raw and make_tensor("", data_type, [1], [1]).int32_data != [1]:
        given = numpy.asarray(vals)
        if given.dtype.kind in "iu" and given.tolist() != [1]:  # the fill of `ones` is the one real integer
            vals = given.astype("uint16").view("float16").reshape(-1)
    return make_tensor(name, data_type, dims, vals, raw)


def _make_model(graph: Any, **fields: Any) -> Any:
    import onnx

    if _needs_its_own_opset(graph):
        fields = {"opset_imports": [onnx.helper.make_opsetid("", OPSET)], "ir_version": IR_VERSION, **fields}
    return onnx.helper.make_model(graph, **fields)


def _check_graph(graph: Any) -> None:
    import onnx

    if not _needs_its_own_opset(graph):
        onnx.checker.check_graph(graph)
        return
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = IR_VERSION, {"": OPSET}
    onnx.checker.check_graph(graph, context)


def _needs_its_own_opset(graph: Any) -> bool:
    """MXNet labels a file with the newest opset. Where stock exports, and that label does no harm, it stays."""
    import onnx

    newest = onnx.defs.onnx_opset_version()
    if newest <= OPSET:
        return False
    return not hasattr(onnx, "mapping") or any(_is_outdated(node, newest) for node in graph.node) or _runtime_lags()


@functools.lru_cache(maxsize=None)
def _runtime_lags() -> bool:
    """Whether ONNX Runtime is installed and rejects any file with the newest label, as the last for Python 3.7 does."""
    from onnx import TensorProto, helper

    try:
        import onnxruntime
    except ImportError:
        return False
    given, result = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xy")
    model = helper.make_model(helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "trial", [given], [result]))
    try:
        onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    except Exception:  # its errors have no other base
        return True
    return False


def _is_outdated(node: Any, opset: int) -> bool:
    import onnx

    if node.op_type == "Split":
        return opset >= 18 and len(node.input) == 1  # it now has to be told the number of parts
    if node.op_type == "RoiAlign":
        return opset >= 16  # its default moved by half a pixel
    known = onnx.defs.get_schema(node.op_type, opset).attributes
    return any(attribute.name not in known for attribute in node.attribute)
