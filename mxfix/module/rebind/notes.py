"""What mxfix knows of one executor."""

from __future__ import annotations

from mxfix.graph.analysis import Analysis
from mxfix.graph.model import Shape
from mxfix.host.snapshots import Snapshot
from mxfix.host.types import Executor
from mxfix.module.rebind.variants import Variant
from mxfix.module.training.family import Family
from mxfix.recent import Recent

NEVER_RUN, UNKNOWN = -1, -2
_SMALL_POOL = 64 * 2**20  # bytes


class MemoryPool:
    """MXNet adds to an executor's pool of memory for each new largest shape, and never takes anything out."""

    def __init__(self) -> None:
        self._added = self._largest = 0  # bytes
        self.inputs: list[dict[str, Shape]] | None = None  # once it is closed, the largest that it holds

    def note_growth(self, needed: int, largest_inputs: list[dict[str, Shape]]) -> None:
        """Close it once most of it is left over from shapes that were outgrown."""
        self._added, self._largest = self._added + needed, max(self._largest, needed)
        if self._added > max(2 * self._largest, _SMALL_POOL):
            self.inputs = largest_inputs


class ExecutorNotes:
    family: Family | None = None
    variant: Variant | None = None  # None if it runs the user's own graph
    weights_version = UNKNOWN  # the family's, when it last ran
    holds_weights: bool | None = None  # None until someone asks
    analysis: Analysis | None = None
    # The memory that MXNet planned for each value of input, in an executor of the same graph.
    bytes_for_each_value: float | None = None

    is_sparse: bool | None = None
    kept_bytes: int | None = None  # what keeping it costs
    may_be_kept = True
    snapshot: Snapshot | None = None  # of the weights that it has copied
    has_returned = False  # to the module, and its snapshot has not been compared since
    # Of the executors that were made from this one's pool of memory.
    largest_inputs: list[dict[str, Shape]] | None = None
    pool: MemoryPool | None = None

    def __init__(self) -> None:
        self.reshapes_allowed: Recent[None] = Recent(64)
        self.shapes_served: Recent[None] = Recent(512)  # by its pool of memory

    def inherit(self, model: ExecutorNotes) -> None:
        """For a new executor of the same graph."""
        self.family, self.variant, self.analysis = model.family, model.variant, model.analysis
        self.holds_weights, self.is_sparse = model.holds_weights, model.is_sparse
        self.bytes_for_each_value, self.weights_version = model.bytes_for_each_value, NEVER_RUN
        self.reshapes_allowed = model.reshapes_allowed


def notes_of(executor: Executor) -> ExecutorNotes:
    if "_mxfix" not in executor.__dict__:
        executor._mxfix = ExecutorNotes()
    return executor._mxfix


def is_sparse(executor: Executor) -> bool:
    notes = notes_of(executor)
    if notes.is_sparse is None:
        notes.is_sparse = any(array.stype != "default" for array in executor.arg_arrays)
    return notes.is_sparse


def holds_weights(executor: Executor) -> bool:
    """MKLDNN's fused operators copy their weights when they first run, and never look again."""
    notes = notes_of(executor)
    if notes.holds_weights is None:
        trains = any(gradient is not None for gradient in executor.grad_arrays or ())
        notes.holds_weights = not trains and "Op:_sg_mkldnn" in executor.debug_str()
    return notes.holds_weights


def copies_weights(executor: Executor) -> bool:
    """MKLDNN's operators do, and so does a fused loop that packs its weights once."""
    variant = notes_of(executor).variant
    return holds_weights(executor) or (variant is not None and variant.prepacked is not None)
