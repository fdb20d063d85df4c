"""MXNet calls back into our wrappers, so what one wrapper has settled has to travel beside the call."""

from __future__ import annotations

import contextlib
import sys
import threading
from types import FrameType
from typing import Any, Callable, Hashable, Iterator, NamedTuple

from mxfix import events
from mxfix.graph.analysis import Analysis
from mxfix.graph.model import Shape
from mxfix.host import mx
from mxfix.host.modules import SequentialParts
from mxfix.host.types import Batch, Module
from mxfix.module.inputs.batch import Names, Reading, Signature, unless_equal
from mxfix.module.rebind.plan import Plan
from mxfix.module.training.family import Family

NO_KEY: Hashable = object()
_LIBRARIES = frozenset(["mxfix", "mxnet", "wrapt"])


class Opening(NamedTuple):
    """How a BucketingModule wants one of its inner Modules to be bound."""

    analysis: Analysis
    plan: Plan | None  # None to bind as stock does
    family: Family
    grad_req: Any
    predecessor: Module | None = None  # the default bucket that a forced re-bind replaces


class IteratorDescription(NamedTuple):
    """What an iterator says of its data, or of its labels."""

    names: Names = None
    shapes: tuple[Shape, ...] = ()


class ModuleLoop:
    """A running `fit`, `score` or `predict`. Only its iterator may know the names of the batches' arrays."""

    is_a_new_run = False  # a `fit` from epoch 0

    def __init__(self, module: Module, iterator: Any) -> None:
        self.module, self.iterator = module, iterator
        self.batch: Batch = None  # the caller's own, as it was last given to the module
        self._described: dict[str, IteratorDescription] = {}

    def run(self, call: Callable[[], Any]) -> Any:
        handoff = Handoff(self.module)
        handoff.loop = self
        with handoff:
            return call()

    def note(self, module: Module, batch: Batch) -> None:
        if module is self.module:
            self.batch = batch

    def is_the_caller(self) -> bool:
        """Whether no code of the user's lies between the loop and here. An override may have changed the batch."""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and str(frame.f_globals.get("__name__")).partition(".")[0] in _LIBRARIES:
            if frame.f_code is ModuleLoop.run.__code__:
                return True
            frame = frame.f_back
        return False

    def feeds(self, module: Module) -> bool:
        """Later modules of a SequentialModule get the iterator's labels, but not its data."""
        first = self.module
        while isinstance(first, mx.mod.SequentialModule):
            first = SequentialParts(first).modules[0]
        return first is module

    def described(self, attribute: str) -> IteratorDescription:
        """Stock's `score` and `predict` never ask, so an iterator need not be able to answer."""
        if attribute not in self._described:
            self._described[attribute] = IteratorDescription()
            with contextlib.suppress(Exception):
                given = getattr(self.iterator, attribute)
                if not isinstance(given, Iterator):
                    self._described[attribute] = IteratorDescription(
                        *zip(*[(each[0], tuple(each[1])) for each in given])
                    )
        return self._described[attribute]


class Handoff:
    """What is settled about a call. Inside a `with` statement, the wrappers beneath find it in `calls.handoff`.

    User code may run in between and call other modules, so a wrapper first checks that it is meant.
    """

    loop: ModuleLoop | None = None
    key: Hashable = NO_KEY  # the bucket that is to run the batch
    ready: Module = None  # that bucket, if it needs nothing more for the batch
    reading: Reading | None = None
    plan: Plan | None = None
    opening: Opening | None = None
    # For a BucketingModule: whether the batch will be trained on, and whether it is only being prepared.
    training = False
    prepares = False
    repaired = False  # the bucket is not the one that was announced

    def __init__(self, addressee: Any, batch: Batch = None, signature: Signature | None = None) -> None:
        self.addressee, self.batch, self.signature = addressee, batch, signature

    def __enter__(self) -> Handoff:
        self._outer = calls.handoff
        self.loop = self.loop or self._outer.loop
        calls.handoff = self
        return self

    def __exit__(self, *failure: object) -> None:
        calls.handoff = self._outer


class _Calls(threading.local):
    handoff = Handoff(None)


calls = _Calls()


def with_iterator_names(signature: Signature, module: Module) -> Signature:
    """The signature of a nameless batch, with its iterator's names if the batch comes straight from that."""
    loop = calls.handoff.loop
    if loop is None or signature.data_names or max(len(signature.data), len(signature.labels)) < 2:
        return signature
    if not loop.is_the_caller():
        events.stood_aside("names of a batch's arrays", "an override or a callback passed the batch on")
        return signature
    data = loop.described("provide_data") if loop.feeds(module) else IteratorDescription()
    signature = signature._replace(
        data_names=data.names, data_described=unless_equal(data.shapes, signature.data), named_by_iterator=True
    )
    if signature.label_names:
        return signature
    labels = loop.described("provide_label")
    return signature._replace(label_names=labels.names, labels_described=unless_equal(labels.shapes, signature.labels))
