"""MXNet itself, loaded on first use, and the ways in which its versions differ."""

from __future__ import annotations

import functools
import importlib
import inspect
from typing import Any

_SYSTEM_LIBRARIES = {"libgomp": "libgomp1", "libquadmath": "libquadmath0", "libgfortran": "libgfortran5"}


def load() -> Any:
    """Import MXNet, or say what to install."""
    try:
        return importlib.import_module("mxnet")
    except ModuleNotFoundError as error:
        if error.name != "mxnet":
            raise
        raise ModuleNotFoundError(
            "This needs MXNet 1.x, which is not installed. Run `pip install mxnet` (mxfix's extra `cpu` does that), "
            "or install your GPU build. From Python 3.13, run `pip install requests graphviz` and then "
            "`pip install --no-deps mxnet`.",
            name="mxnet",
        ) from None
    except OSError as error:
        for library, package in _SYSTEM_LIBRARIES.items():
            if library in str(error):
                raise ImportError(f"MXNet needs a system library: run `apt-get install {package}`. {error}") from error
        raise


class _Lazy:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)
        value = vars(self)[name] = getattr(load(), name)
        return value


mx: Any = _Lazy()


@functools.lru_cache(maxsize=None)
def has_entry_point(name: str) -> bool:
    return hasattr(mx.base._LIB, name)


def has_control_flow() -> bool:
    """From 1.3."""
    return hasattr(load().sym.contrib, "foreach")


def partitions_at_bind() -> bool:
    """From 1.4."""
    return has_entry_point("MXGenBackendSubgraph")


def binds_cached_ops() -> bool:
    """An executor can run the operator `_CachedOp` from 1.4, where partitions are made of it."""
    return partitions_at_bind()


def simple_bind_restores_order() -> bool:
    """From 1.6."""
    return hasattr(mx.executor.Executor, "get_optimized_symbol")


def bind_permutes_only_arguments() -> bool:
    """1.4 rearranges arguments for the partitioned graph, but not gradients, `grad_req` or auxiliary states."""
    return has_entry_point("MXPartitionGraphByOpNames")


@functools.lru_cache(maxsize=None)
def infers_through_branches() -> bool:
    """Up to 1.4, `cond` and `while_loop` infer their shapes."""
    return not has_entry_point("MXIsNumpyShape")


def dropout_forgets_its_mode() -> bool:
    """Up to 1.4, its backward pass reads a mask in training mode, even if the forward pass drew none."""
    return infers_through_branches()


def rnn_rejects_lengths() -> bool:
    """Before 1.7 it fails on the CPU; and one layer on top of another gets wrong gradients there."""
    return mx.__version__.split(".")[:2] in (["1", "5"], ["1", "6"])


def misreads_unknown_shapes() -> bool:
    """Whether some operators crash, or infer nonsense, if inference reaches them before their input is known."""
    return int(mx.__version__.split(".")[1]) < 7


def failed_reshape_aborts() -> bool:
    """On 1.3, an error inside the native reshape ends the process."""
    return has_entry_point("MXExecutorReshape") and not partitions_at_bind()


def fuses_by_default() -> bool:
    """The default CPU wheels do from 1.7."""
    return hasattr(load(), "runtime") and bool(mx.runtime.Features().is_enabled("MKLDNN"))


def names_restart_in_each_bucket() -> bool:
    """From 1.3."""
    return hasattr(mx.mod.BucketingModule, "_call_sym_gen")


@functools.lru_cache(maxsize=None)
def takes_a_batch_for_each_device() -> bool:
    """From 1.3."""
    return "pre_sliced" in inspect.signature(mx.mod.Module.update_metric).parameters


def zero_is_a_size() -> bool:
    """Under NumPy shape semantics; otherwise 0 stands for an unknown size."""
    return has_entry_point("MXIsNumpyShape") and bool(mx.is_np_shape())


def cached_op_is_patchable() -> bool:
    """Builds with Cython extensions compile the class."""
    return mx.nd.CachedOp.__module__ == "mxnet._ctypes.ndarray"


@functools.lru_cache(maxsize=None)
def _json_options() -> dict[str, bool]:
    removes_casts = "remove_amp_cast" in inspect.signature(mx.sym.Symbol.tojson).parameters
    return {"remove_amp_cast": False} if removes_casts else {}


def whole_json(symbol: Any) -> str:
    """The graph with every node; late versions drop mixed-precision casts unless told not to."""
    return symbol.tojson(**_json_options())


def gathers_from_the_end() -> bool:
    """From 1.7, `gather_nd` counts a negative index back from the end of its axis."""
    return not misreads_unknown_shapes()
