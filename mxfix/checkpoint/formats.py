"""Reads MXNet's files of arrays, and tells a whole file from one that is cut short or of another kind.

A file of arrays is a header, the arrays and then their names. Each part states its own length, so the file can be
walked from end to end without reading any values.
"""

from __future__ import annotations

import os
import struct
from typing import BinaryIO, NamedTuple

from mxfix.checkpoint.files import FileName, can_be_read, refusal
from mxfix.graph.model import Shape, size
from mxfix.host import mx
from mxfix.host.overrides import runs_users_code
from mxfix.host.types import NDArray

CUT_SHORT, FOREIGN = "is cut short", "is not a file of MXNet's arrays"

_FILE_MARK = struct.pack("<Q", 0x112)
_ARRAY_MARK, _NUMPY_ARRAY_MARK = 0xF993FAC9, 0xF993FACA
_INDEX_ARRAYS = {0: 0, 1: 1, 2: 2}  # of dense, row-sparse and CSR storage
_BYTES_OF_TYPE = {0: 4, 1: 8, 2: 2, 3: 1, 4: 4, 5: 1, 6: 8, 7: 1, 12: 2}
_MOST_AXES = 64


class Params(NamedTuple):
    """Weights and auxiliary states by name, as `set_params` takes them."""

    arguments: dict[str, NDArray]
    auxiliary: dict[str, NDArray]


def params_name(prefix: str, epoch: int) -> str:
    return prefix + "-%04d.params" % epoch  # noqa: UP031 (as MXNet does it, which also takes a float)


def states_name(prefix: str, epoch: int) -> str:
    return params_name(prefix, epoch)[: -len("params")] + "states"


def read_params(path: FileName) -> Params:
    """What any of MXNet's savers wrote. A name with neither "arg:" nor "aux:", as in Gluon, counts as a weight."""
    name = os.fspath(path)
    if "://" not in name and not os.path.exists(name):
        raise refusal(f"There is no file {name}.", "Check the prefix and the epoch.", FileNotFoundError)
    check_arrays(name)
    try:
        arrays = mx.nd.load(name)
    except mx.base.MXNetError as error:
        reason = str(error).strip().partition("Stack trace")[0].strip().rpartition("\n")[2]
        raise refusal(f"MXNet cannot read {name}: {reason}", "Restore it, or load another checkpoint.") from None
    if arrays and not isinstance(arrays, dict):
        raise refusal(f"The arrays in {name} have no names.", "Pass a file of weights.", AttributeError)
    params = Params({}, {})
    for key, array in dict(arrays).items():
        (params.auxiliary if key.startswith("aux:") else params.arguments)[_without_kind(key)] = array
    return params


def _without_kind(key: str) -> str:
    return key[len("arg:") :] if key.startswith(("arg:", "aux:")) else key


def check_arrays(path: str) -> None:
    """Refuse by name a file that MXNet is sure to reject."""
    flaw = flaw_of_arrays(path)
    if flaw is not None:
        raise refusal(f"{path} {flaw} ({os.path.getsize(path)} bytes).", "Restore it, or load another checkpoint.")


def mxnet_can_sort(path: str) -> bool:
    """False if MXNet's loaders of weights are sure to fail, for want of a whole file or of "arg:" in a name."""
    layout = _layout(path)
    return layout is None or (layout.flaw is None and layout.is_sorted)


def arrays_are_cut_short(path: str) -> bool:
    return flaw_of_arrays(path) == CUT_SHORT


def graph_is_cut_short(path: str) -> bool:
    """MXNet indents every closing brace of a graph's JSON but the last."""
    with open(path, "rb") as stream:
        stream.seek(max(0, os.path.getsize(path) - 8))
        return not stream.read().rstrip().endswith(b"\n}")


def flaw_of_arrays(path: str) -> str | None:
    layout = _layout(path)
    return None if layout is None else layout.flaw


class _Layout(NamedTuple):
    flaw: str | None = None
    is_sorted: bool = False  # each array has a name with a kind, such as "arg:"


def _layout(path: str) -> _Layout | None:
    """None if only loading can tell: a pipe, a URL, a format from before 1.0, a replaced `mx.nd.load`."""
    if not can_be_read(path) or runs_users_code(mx.nd, "load"):
        return None
    with open(path, "rb") as stream:
        if not _FILE_MARK.startswith(stream.read(len(_FILE_MARK))):
            return _Layout(FOREIGN)
        try:
            return _Walk(stream).to_the_end()
        except EOFError:
            return _Layout(CUT_SHORT)
        except LookupError:
            return None


class _Walk:
    """Raises EOFError past the end of the file, and LookupError at a part that it does not know."""

    def __init__(self, stream: BinaryIO) -> None:
        self.stream, self.length = stream, os.fstat(stream.fileno()).st_size

    def to_the_end(self) -> _Layout:
        self.skip(8)  # reserved
        arrays = self.number("<Q")
        for _ in range(arrays):
            self.array()
        sorted_names = sum(b":" in self.read(self.number("<Q")) for _ in range(self.number("<Q")))
        return _Layout(is_sorted=sorted_names == arrays)

    def array(self) -> None:
        mark = self.number("<I")
        if mark not in (_ARRAY_MARK, _NUMPY_ARRAY_MARK):
            raise LookupError(mark)
        index_arrays = _INDEX_ARRAYS[self.number("<i")]
        if index_arrays:
            self.shape()  # of its storage, which MXNet writes before it waits for the array, so it may be stale
        shape = self.shape()
        if not shape and mark == _ARRAY_MARK:
            return  # an array that was never allocated
        self.skip(8)  # its device
        width = _BYTES_OF_TYPE[self.number("<i")]
        indices = [(_BYTES_OF_TYPE[self.number("<i")], size(self.shape())) for _ in range(index_arrays)]
        # As in MXNet's loader, the last index array counts the stored rows, or for CSR the stored values.
        values = size(shape) if not indices else indices[-1][1] * (size(shape[1:]) if index_arrays == 1 else 1)
        self.skip(width * values + sum(each * count for each, count in indices))

    def shape(self) -> Shape:
        axes = self.number("<I")
        if axes > _MOST_AXES:
            raise LookupError(axes)
        return tuple(self.number("<q") for _ in range(axes))

    def number(self, layout: str) -> int:
        return struct.unpack(layout, self.read(struct.calcsize(layout)))[0]

    def read(self, length: int) -> bytes:
        self.expect(length)
        return self.stream.read(length)

    def skip(self, length: int) -> None:
        self.expect(length)
        self.stream.seek(length, os.SEEK_CUR)

    def expect(self, length: int) -> None:
        if length < 0:
            raise LookupError(length)
        if self.stream.tell() + length > self.length:
            raise EOFError
