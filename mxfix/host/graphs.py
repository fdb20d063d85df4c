"""The private parts of symbols, executors and cached operators that decide the order of inputs."""

from __future__ import annotations

import ctypes
import enum
import functools
import os
import re
from typing import Any, Collection, Mapping, NamedTuple, TypeVar

from mxfix import host
from mxfix.host import mx
from mxfix.host.private import Private, PrivateView
from mxfix.host.types import Executor, NDArray, Symbol

Value = TypeVar("Value")
_CONTENTS = "mxfix_contents"
_CONTROL_FLOW = "\nOp:_foreach,", "\nOp:_while_loop,", "\nOp:_cond,"
_LENGTHS = re.compile(r"\nOp:RNN, .*\n(?:[^-].*\n)*?\tuse_sequence_length=(?:1|[Tt]rue)\n")


class InputKind(enum.IntEnum):
    """Which of a symbol's variables are meant, numbered as in C++."""

    ALL, ARGUMENTS, AUXILIARY = range(3)


class ExecutorDicts(PrivateView):
    """An executor's arrays by name. MXNet makes each dict when it is first read."""

    arg_dict: Private[dict[str, NDArray] | None] = Private("_arg_dict")
    grad_dict: Private[dict[str, NDArray] | None] = Private("_grad_dict")
    aux_dict: Private[dict[str, NDArray] | None] = Private("_aux_dict")


# Of inference, composition and `simple_bind`, which take the user's variables as further keywords.
_PARAMETERS = frozenset(
    [
        "self",
        "partial",
        "name",
        "ctx",
        "grad_req",
        "type_dict",
        "stype_dict",
        "group2ctx",
        "shared_arg_names",
        "shared_exec",
        "shared_buffer",
    ]
)


class _Keyword(str):
    """Equals only itself, so Python never takes it for a parameter's name."""

    def __eq__(self, other: object) -> bool:
        return self is other

    __hash__ = str.__hash__


def keywords(by_name: Mapping[str, Value]) -> dict[str, Value]:
    """For `**` in a call to a symbol: a variable may then be called `partial`, `ctx`, `name` or `self`."""
    return {_Keyword(name) if name in _PARAMETERS else name: value for name, value in by_name.items()}


def native_names(symbol: Symbol, kind: InputKind = InputKind.ALL) -> list[str]:
    """In the order of C++, whatever the symbol's methods say."""
    count, names = ctypes.c_uint(), ctypes.POINTER(ctypes.c_char_p)()
    listing = mx.base._LIB.NNSymbolListInputNames
    mx.base.check_call(listing(symbol.handle, int(kind), ctypes.byref(count), ctypes.byref(names)))
    return [name.decode() for name in names[: count.value]]


def outputs_named(symbol: Symbol, names: Collection[str]) -> list[int]:
    """Their positions. `list_outputs` would decode every name, which is slow for an unrolled graph's internals."""
    count, listed = ctypes.c_uint(), ctypes.POINTER(ctypes.c_char_p)()
    mx.base.check_call(mx.base._LIB.MXSymbolListOutputs(symbol.handle, ctypes.byref(count), ctypes.byref(listed)))
    wanted = {name.encode() for name in names}
    return [index for index, name in enumerate(listed[: count.value]) if name in wanted]


def apply_operator(op: str, name: str, data: Symbol, attrs: Mapping[str, str]) -> Symbol:
    """A new node, made without a trace in the program's name counters, and whatever the class of `data`."""
    library, creator, handle = mx.base._LIB, ctypes.c_void_p(), ctypes.c_void_p()
    keys, values = (mx.base.c_str_array(list(each)) for each in (attrs, attrs.values()))
    mx.base.check_call(library.NNGetOpHandle(op.encode(), ctypes.byref(creator)))
    mx.base.check_call(library.MXSymbolCreateAtomicSymbol(creator, len(attrs), keys, values, ctypes.byref(handle)))
    result = mx.sym.Symbol(handle)
    mx.base.check_call(library.NNSymbolCompose(handle, name.encode(), 1, None, (ctypes.c_void_p * 1)(data.handle)))
    return result


def variables(symbol: Symbol, kind: InputKind = InputKind.ALL) -> list[Symbol]:
    """The symbol's own variable nodes, in the order of C++. Changing one changes the symbol."""
    count, handles = ctypes.c_uint(), ctypes.POINTER(ctypes.c_void_p)()
    listing = mx.base._LIB.NNSymbolListInputVariables
    mx.base.check_call(listing(symbol.handle, int(kind), ctypes.byref(count), ctypes.byref(handles)))
    return [mx.sym.Symbol(ctypes.c_void_p(handle)) for handle in handles[: count.value]]


def variables_as_read(symbol: Symbol) -> list[Symbol]:
    """One for each edge that leaves a variable, in the order in which a cut meets the edges."""
    return mx.sym.contrib._get_graph_inputs(symbol)


def set_attributes(node: Symbol, attributes: Mapping[str, str]) -> None:
    node._set_attr(**attributes)


def rename(node: Symbol, name: str) -> None:
    node._set_attr(name=name)


def placeholder_name(start: Symbol) -> str:
    """What a loop calls the variable that stands for this data or state in its body."""
    return mx.sym.contrib._get_sym_uniq_name(start)


def copy_of(handle: ctypes.c_void_p) -> Symbol:
    copied = ctypes.c_void_p()
    mx.base.check_call(mx.base._LIB.MXSymbolCopy(handle, ctypes.byref(copied)))
    return mx.sym.Symbol(copied)


def create_from_json(text: bytes, out: Any) -> int:
    """The entry point itself, beneath our wrapper."""
    create = mx.base._LIB.MXSymbolCreateFromJSON
    return getattr(create, "__wrapped__", create)(text, out)


def has_type(dtype: Any) -> bool:
    """Whether MXNet has arrays of this type."""
    import numpy

    return numpy.dtype(dtype).type in mx.symbol.symbol._DTYPE_NP_TO_MX


def infers_types_in_part() -> bool:
    """From 1.5."""
    return hasattr(mx.sym.Symbol, "_infer_type_impl")


@functools.lru_cache(maxsize=None)
def _default_backend() -> str:
    return "MKLDNN" if host.simple_bind_restores_order() and host.fuses_by_default() else ""


def backend_at_bind() -> str:
    """The subgraph backend to which a bind that is made now hands the graph; empty if there is none."""
    # `mx.util.setenv` goes past `os.environ`.
    getenv = mx.util.getenv if host.has_entry_point("MXGetEnv") else os.environ.get
    backend = getenv("MXNET_SUBGRAPH_BACKEND") if host.partitions_at_bind() else ""
    return _default_backend() if backend is None else "" if backend == "NONE" else backend


def will_partition() -> bool:
    return bool(backend_at_bind())


def stock_partition(symbol: Symbol, backend: str) -> Symbol:
    """What `get_backend_symbol` gives beneath our wrapper."""
    partition, handle = mx.base._LIB.MXGenBackendSubgraph, ctypes.c_void_p()
    mx.base.check_call(
        getattr(partition, "__wrapped__", partition)(symbol.handle, backend.encode(), ctypes.byref(handle))
    )
    return mx.sym.Symbol(handle)


def as_class(kind: type, symbol: Symbol) -> Symbol:
    """Move a symbol's graph into a new symbol of this class."""
    moved, symbol.handle = kind(symbol.handle), ctypes.c_void_p()
    return moved


def has_built_control_flow() -> bool:
    """MXNet numbers the bodies that it builds."""
    return bool(getattr(mx.AttrScope, "_subgraph_names", None))


class Contents(NamedTuple):
    is_special: bool  # it has control flow, or an `RNN` that is given lengths
    runs_subgraphs: bool  # it has control flow, or a `_CachedOp`
    is_fused: bool  # it has MKLDNN's fused operators


def has_control_flow(listing: str) -> bool:
    return any(map(listing.__contains__, _CONTROL_FLOW))


def listing_of(symbol: Symbol) -> str:
    """The text of `debug_str`."""
    listing: str = symbol.debug_str()
    has_flow = has_control_flow(listing)
    vars(symbol.handle)[_CONTENTS] = Contents(
        is_special=has_flow or bool(_LENGTHS.search(listing)),
        runs_subgraphs=has_flow or "\nOp:_CachedOp," in listing,
        is_fused="\nOp:_sg_mkldnn" in listing,
    )
    return listing


def contents_of(symbol: Symbol) -> Contents:
    """Each symbol is looked through once."""
    if _CONTENTS not in vars(symbol.handle):
        listing_of(symbol)
    return vars(symbol.handle)[_CONTENTS]


def compiled_names(executor: Executor) -> list[str]:
    """The inputs of the graph that the executor really runs."""
    if hasattr(executor, "get_optimized_symbol"):
        return native_names(executor.get_optimized_symbol())
    return re.findall(r"^Variable:(.*)$", executor.debug_str(), re.MULTILINE)


def referent(reference: object) -> object | None:
    """The handle behind a `ctypes.byref`, which becomes that of the new symbol. None for a bare pointer."""
    return getattr(reference, "_obj", None)
