"""What a batch is: any object with `.data`, or a list of them, one for each device.

Looking at a batch must not disturb it. A property may raise or draw random numbers, and a `zip` can be read once.
So only stored lists are read freely; all else is read when stock would read it, and then handed on to MXNet.
"""

from __future__ import annotations

import inspect
from collections import abc
from types import MemberDescriptorType
from typing import Any, Iterator, List, NamedTuple, Optional, Tuple

from mxfix import events
from mxfix.errors import ShapeError
from mxfix.graph.model import Shape
from mxfix.host import mx
from mxfix.host.types import Batch, DataDesc, NDArray
from mxfix.recent import Recent

Names = Optional[Tuple[str, ...]]
_FIELDS = ("data", "label", "provide_data", "provide_label", "bucket_key")
_COLLECTIONS: Any = (abc.Sequence, abc.MappingView)
_new_tuple = tuple.__new__  # a NamedTuple's own constructor is one more Python call
_ABSENT = object()


class Signature(NamedTuple):
    """All about a batch that decides how it is run. The arrays give the shapes, and the descriptions the names."""

    data: tuple[Shape, ...]
    labels: tuple[Shape | None, ...]  # None for an entry that is no NDArray, such as a list of file names
    data_names: Names
    label_names: Names
    named_by_iterator: bool = False
    parts: int = 0  # how many batches there are, if it is a list
    # The shapes in the descriptions, where they are not those of the arrays.
    data_described: tuple[Shape, ...] | None = None
    labels_described: tuple[Shape, ...] | None = None

    def leaves_inputs_alone(self, inputs: int) -> bool:
        """Stock runs a batch that describes every input but has arrays only for the first ones."""
        return len(self.data) < inputs == len(self.data_names or ())


class Content(NamedTuple):
    """What has been read of one batch."""

    data: list[NDArray]
    label: list[Any]
    provide_data: list[DataDesc] | None
    provide_label: list[DataDesc] | None


class Reading(NamedTuple):
    signature: Signature
    contents: list[Content]  # one, unless the batch is a list
    for_mxnet: Batch  # the batch itself, or a View that hands on what was taken from it


class Unreadable(Exception):
    """This is no batch that we know. MXNet may know better, or has its own error for it."""

    def __init__(self, for_mxnet: Batch) -> None:
        self.for_mxnet = for_mxnet


class View:
    """The caller's batch with some attributes replaced; the batch itself is never changed."""

    def __init__(self, batch: Batch, **replaced: Any) -> None:
        vars(self).update(replaced, batch=batch, taken={})

    def __getattr__(self, name: str) -> Any:
        if name in ("batch", "taken"):  # not set yet, while being copied
            raise AttributeError(name)
        return self.taken[name].pop(0) if self.taken.get(name) else getattr(self.batch, name)


class Parts(List[Batch]):
    """A list of batches that can carry attributes."""


def with_attributes(batch: Batch, **replaced: Any) -> Batch:
    if not isinstance(batch, list):
        return View(batch, **replaced)
    parts = Parts(batch)
    vars(parts).update(replaced)
    return parts


def first_part(batch: Batch) -> Batch:
    return batch[0] if isinstance(batch, list) and batch else batch


_stores_its_fields: Recent[bool] = Recent(64)


def quick_signature(batch: Batch) -> Signature | None:
    """The signature of an ordinary batch, which merely stores lists. None for any other.

    This runs for every batch. For the one or two arrays of most, plain loops are much cheaper than comprehensions.
    """
    kind: Any = type(batch)
    if not (_stores_its_fields[kind] if kind in _stores_its_fields else _is_ordinary(kind)):
        return None
    try:
        labels, described, labels_described = batch.label, batch.provide_data, batch.provide_label
    except AttributeError:
        labels, described, labels_described = _optional_fields(batch)
    shapes: Any = ()
    label_shapes = names = label_names = told = labels_told = shapes
    try:
        # What can be read only once cannot be sliced.
        for array in batch.data[:]:
            shapes += (array.shape,)
        if labels:
            for array in labels[:]:
                label_shapes += (array.shape if isinstance(array, mx.nd.NDArray) else None,)
        if described:
            for description in described[:]:
                names += (description[0],)
                told += (tuple(description[1]),)
        if labels_described:
            for description in labels_described[:]:
                label_names += (description[0],)
                labels_told += (tuple(description[1]),)
    except Exception:
        return None
    told = None if told == shapes or not told else unless_equal(told, shapes)
    labels_told = None if labels_told == label_shapes or not labels_told else unless_equal(labels_told, label_shapes)
    return _new_tuple(
        Signature, (shapes, label_shapes, names or None, label_names or None, False, 0, told, labels_told)
    )


def unless_equal(described: tuple[Shape, ...], shapes: tuple[Shape | None, ...]) -> tuple[Shape, ...] | None:
    """The described shapes, or None if every array that is described has its shape."""
    return described if any(shape not in (None, told) for told, shape in zip(described, shapes)) else None


def _optional_fields(batch: Batch) -> list[Any]:
    return [getattr(batch, name, None) for name in ("label", "provide_data", "provide_label")]


def _is_ordinary(kind: type) -> bool:
    is_ordinary = not issubclass(kind, list) and not any(_computes(kind, name) for name in _FIELDS)
    return _stores_its_fields.add(kind, is_ordinary)


def _computes(kind: type, name: str) -> bool:
    """Whether reading this attribute may run the user's code."""
    if _stores_its_fields.get(kind):
        return False
    if hasattr(kind, "__getattr__") or inspect.isfunction(kind.__getattribute__):
        return True
    held = inspect.getattr_static(kind, name, None)
    is_a_field = isinstance(held, MemberDescriptorType) or name in getattr(kind, "_fields", ())
    return hasattr(held, "__get__") and not is_a_field


def lacks(batch: Batch, name: str) -> bool:
    """Whether the attribute is certainly missing. No property is run to find out."""
    return not _computes(type(batch), name) and not hasattr(batch, name)


def stored(batch: Batch, name: str) -> Any:
    """The attribute, or None if it is missing or computed."""
    return None if _computes(type(batch), name) else getattr(batch, name, None)


class Wanted(NamedTuple):
    """What stock would read of a batch, beside its data."""

    labels: bool
    bound_shapes: tuple[Shape, ...] | None  # descriptions are read if the data has others; None to read them anyway
    trains_on_labels: bool = False  # then they matter even if they are not bound


class _Reader:
    """Reads each attribute of one batch once, and keeps for MXNet what that used up."""

    def __init__(self, batch: Batch, known: dict[str, Any]) -> None:
        self.batch, self.known, self.for_mxnet = batch, known, batch

    def listed(self, name: str, stock_reads_it: bool) -> list[Any] | None:
        value = self._value(name) if stock_reads_it else self.known.get(name, stored(self.batch, name))
        if isinstance(value, Iterator):
            if not stock_reads_it:
                return None
            value = list(value)
            setattr(self._view(), name, value)
        is_listed = isinstance(value, _COLLECTIONS)
        if stock_reads_it and value is not None and not is_listed:
            raise TypeError(name)
        return list(value) if is_listed else None

    def if_harmless(self, name: str) -> list[Any] | None:
        """For what may show a fault of stock's, which stock does not read. Nothing is raised or used up."""
        try:
            value = self.known[name] if name in self.known else getattr(self.batch, name, None)
            return list(value) if isinstance(value, _COLLECTIONS) else None
        except Exception:
            return None

    def _value(self, name: str) -> Any:
        if name in self.known:
            return self.known[name]
        value = getattr(self.batch, name, _ABSENT)
        if value is not _ABSENT and _computes(type(self.batch), name):
            self._view().taken.setdefault(name, []).append(value)
        return None if value is _ABSENT else value

    def _view(self) -> View:
        if self.for_mxnet is self.batch:
            self.for_mxnet = View(self.batch)
        return self.for_mxnet

    def content(self, wanted: Wanted, in_a_list: bool) -> Content:
        data = self.listed("data", stock_reads_it=True)
        if not data:
            raise TypeError("data")
        # Stock never looks at the descriptions inside a list.
        rebinds = not in_a_list and tuple(array.shape for array in data) != wanted.bound_shapes
        if wanted.labels and _computes(type(self.batch), "label"):
            self._value("data")  # stock reads it twice before it turns to the labels
        labels = self.listed("label", stock_reads_it=wanted.labels)
        if labels is None and not wanted.labels and (rebinds or wanted.trains_on_labels):
            labels = self.if_harmless("label")
        labels = labels or []
        sides = {"provide_data": data, "provide_label": labels}
        described = [
            self.listed(name, stock_reads_it=rebinds)
            or (self.if_harmless(name) if len(arrays) > 1 and not rebinds else None)
            for name, arrays in sides.items()
        ]
        return Content(data, labels, *described)


def read(batch: Batch, wanted: Wanted, **known: Any) -> Reading:
    """Read any batch. `known` holds the attributes that MXNet has read already. Raises Unreadable."""
    signature = quick_signature(batch)
    if signature is not None and signature.data:
        labels, described, labels_described = _optional_fields(batch)
        return Reading(
            signature, [Content(batch.data, labels or [], described or None, labels_described or None)], batch
        )
    is_list = isinstance(batch, list)
    readers = [_Reader(part, {} if is_list else known) for part in (batch if is_list else [batch])]
    try:
        contents = [reader.content(wanted, in_a_list=is_list) for reader in readers]
        signatures = [quick_signature(content) for content in contents]
    except Exception:
        signatures = []
    for_mxnet = [reader.for_mxnet for reader in readers] if is_list else readers[0].for_mxnet
    if is_list and all(reader.for_mxnet is reader.batch for reader in readers):
        for_mxnet = batch
    found = [signature for signature in signatures if signature is not None]
    if not found or len(found) < len(readers):
        raise Unreadable(for_mxnet)
    if len({(each.data, each.labels) for each in found}) > 1:
        shapes = ", ".join(str(list(each.data + each.labels)) for each in found)
        message = f"The batches in a list must have the same shapes: {shapes}."
        remedy = "The module is unchanged. Pass one whole batch, and the module will divide it."
        also = (AssertionError,)
        raise events.refusal(events.Notice(events.REFUSE, "uneven list", message, remedy, ShapeError, also))
    return Reading(found[0]._replace(parts=len(batch) if is_list else 0), contents, for_mxnet)
