"""Tells when the weights that fused operators have copied are out of date.

MXNet does not show whether an array was written to. So the calls that write weights report here, and what they write
is found by its address among the weights of every fused executor and `CachedOp` that has run.
"""

from __future__ import annotations

import weakref
from typing import Any, Callable, Iterable, NamedTuple, Sequence

from mxfix.graph.model import Shape
from mxfix.host import mx
from mxfix.host.arrays import address_of
from mxfix.host.types import NDArray
from mxfix.subgraphs.partitioning.fusion import Copying


class Layers:
    """The fused layers of a graph, and its variables in the order in which their arrays are given."""

    def __init__(self, copying: list[Copying], variables: Sequence[str]) -> None:
        self.copying = copying
        sources = {name for layer in copying for name in layer.sources}
        self.weights = [(place, name) for place, name in enumerate(variables) if name in sources]


class Copies:
    """Made at the first run. `layers` is called only if something is written afterwards."""

    def __init__(self, layers: Callable[[], Layers], arrays: Sequence[NDArray]) -> None:
        self.layers, self.arrays = layers, arrays
        self.is_touched = False  # until then, `are_stale` need not be asked
        self._is_stale = False
        self._written: dict[str, bool] = {}  # since the last run, and whether that changed it
        ledger.add(self)

    def note_write(self, name: str, is_change: bool) -> None:
        self._written[name] = is_change or self._written.get(name, False)
        self.is_touched = True

    def are_stale(self) -> bool:
        """To be asked just before a run."""
        if self.is_touched and not self._is_stale:
            written, self._written = self._written, {}
            changed = [name for name, is_change in written.items() if is_change]
            self.is_touched = self._is_stale = any(
                not layer.sources.isdisjoint(changed) and layer.triggers.isdisjoint(written)
                for layer in self.layers().copying
            )
        return self._is_stale


class CopiedWeight(NamedTuple):
    """One weight that was copied."""

    copies: weakref.ref[Copies]
    place: int
    name: str


class Ledger:
    """The copied weights of all that is alive. They are filed by shape, so that writing an input costs one lookup."""

    def __init__(self) -> None:
        self.first_runs = 0
        self._unfiled: set[weakref.ref[Copies]] = set()
        self._by_shape: dict[Shape, set[CopiedWeight]] = {}

    def add(self, copies: Copies) -> None:
        self._unfiled.add(weakref.ref(copies, self._unfiled.discard))
        self.first_runs += 1

    def readers(self, array: NDArray) -> list[CopiedWeight]:
        for reference in list(self._unfiled):
            self._file(reference())
            self._unfiled.discard(reference)
        alike = self._by_shape.get(array.shape)
        if not alike or array.stype != "default":
            return []
        address, found = address_of(array), []
        for reader in list(alike):
            copies = reader.copies()
            if copies is not None and address_of(copies.arrays[reader.place]) == address:
                found.append(reader)
        return found

    def before_writing(self, array: NDArray, value: Any) -> None:
        """`value` is what the array is about to be given."""
        readers = self.readers(array)
        if readers:
            note_writes(readers, not _holds(array, value))

    def _file(self, copies: Copies | None) -> None:
        if copies is None:
            return
        for place, name in copies.layers().weights:
            if copies.arrays[place].stype == "default":
                reader = CopiedWeight(weakref.ref(copies), place, name)
                alike = self._by_shape.setdefault(copies.arrays[place].shape, set())
                alike.add(reader)
                weakref.finalize(copies, alike.discard, reader).atexit = False


ledger = Ledger()


def note_writes(readers: Iterable[CopiedWeight], is_change: bool) -> None:
    for reader in readers:
        copies = reader.copies()
        if copies is not None:
            copies.note_write(reader.name, is_change)


def _holds(array: NDArray, value: Any) -> bool:
    import numpy

    return bool(numpy.array_equal(array.asnumpy(), value.asnumpy() if isinstance(value, mx.nd.NDArray) else value))
