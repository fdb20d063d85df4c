"""The user's own data for the check of an export."""

from __future__ import annotations

import zipfile
import zlib
from typing import Any, Iterator, Mapping

import numpy as np

from mxfix.conversion.axes import BATCH
from mxfix.conversion.checking.feeds import InputFeed
from mxfix.conversion.source import ExportedGraph
from mxfix.graph.analysis import Analysis
from mxfix.host.types import Arrays
from mxfix.tools.onnx.options import Port
from mxfix.tools.serving.interface import as_array, listed, refusal
from mxfix.tools.serving.network import Network
from mxfix.tools.serving.program import CompiledGraph
from mxfix.tools.serving.saved_graph import objection

_MOST_BYTES = 2**31
_ROWS_AT_ONCE = 8


def read_arrays(path: str) -> Arrays:
    """Read a file of `numpy.savez`, or raise a ValueError that says what is wrong with it."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(each.file_size for each in archive.infolist()) > _MOST_BYTES:
                raise ValueError("its arrays take more than 2 GiB")
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError, RuntimeError) as error:
        raise ValueError(f"{path} cannot be read ({error}). Write it with numpy.savez(file, name=array).") from None


def feeds_of(
    given: Mapping[str, Any], network: Network, source: ExportedGraph, ports: list[Port]
) -> Iterator[InputFeed]:
    """The data in the graph's types, a few rows at a time. It is refused where a predictor would refuse it."""
    if not hasattr(given, "keys"):
        raise TypeError(f"check_on takes a dict with an array for each of {source.data}, not {type(given).__name__}.")
    if not set(source.data) <= set(given) <= set(source.inputs):
        message = f"The data to check on has the names {list(given)}, and the file takes {source.inputs}."
        raise refusal(message, "Give one array for each input, under its name.")
    words = network.interface.vocabularies
    arrays = {name: as_array(name, given[name], source.dtype(name), words.get(name)) for name in given}
    axes = {port.name: port.axes for port in ports if port.name in arrays}
    _check_shapes(arrays, axes)
    analysis = Analysis(source.symbol)
    # MXNet reads and writes out of bounds for a length that is out of range.
    guarded = CompiledGraph(analysis, source.weights, network.context, packs=False, interface=network.interface)
    for batch in _in_batches(arrays, axes):
        shapes = network.with_states({name: array.shape for name, array in batch.items()})
        reason = objection(analysis, source.with_states(shapes))
        if reason:
            raise refusal(f"The network cannot run the data to check on, {listed(shapes)}.\n{reason}")
        edges = source.shapes(shapes)
        feed = InputFeed({**source.zeros_for(source.states, edges), **batch}, edges)
        guarded.answer({**source.zeros_for(source.zeros, edges), **feed.arrays})
        yield feed


def _check_shapes(arrays: Arrays, axes: Mapping[str, list[int | str]]) -> None:
    sizes: dict[int | str, int] = {}  # of each free axis, as an earlier array shows it
    for name, array in arrays.items():
        takes = ", ".join(f"{axis}={sizes[axis]}" if axis in sizes else str(axis) for axis in axes[name])
        pairs = zip(axes[name], array.shape)
        wanted = tuple(sizes.setdefault(axis, size) if isinstance(axis, str) else axis for axis, size in pairs)
        if len(axes[name]) != array.ndim or wanted != array.shape:
            raise refusal(f"The data to check on has {name!r} of shape {array.shape}, and the file takes ({takes}).")


def _in_batches(arrays: Arrays, axes: Mapping[str, list[int | str]]) -> Iterator[Arrays]:
    along = {name: each.index(BATCH) for name, each in axes.items() if BATCH in each}
    rows = next((arrays[name].shape[axis] for name, axis in along.items()), 1)
    for start in range(0, rows, _ROWS_AT_ONCE):
        chosen = range(start, min(start + _ROWS_AT_ONCE, rows))
        yield {**arrays, **{name: arrays[name].take(chosen, axis) for name, axis in along.items()}}
