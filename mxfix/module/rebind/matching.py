"""Decides which array of a batch goes to which input of a Module."""

from __future__ import annotations

import itertools
from fractions import Fraction
from typing import NamedTuple, Sequence

from mxfix.graph.model import Shape, size
from mxfix.host.types import DataDesc
from mxfix.module.inputs.batch import Names, Reading, Signature
from mxfix.module.inputs.descriptions import batch_axis, changed, describe, rows_of, with_rows
from mxfix.module.inputs.fitting import Target
from mxfix.settings import settings


class Side(NamedTuple):
    """The data, or the labels, that a module takes from a batch."""

    inputs: list[DataDesc]
    positions: list[int]
    is_misdescribed: bool = False  # the names would reorder the arrays, but the described shapes are not theirs

    def first(self, count: int) -> Side:
        return self._replace(inputs=self.inputs[:count], positions=self.positions[:count])


class _Order(NamedTuple):
    positions: dict[str, int]
    is_misdescribed: bool = False


def _by_name(names: Names, count: int, wanted: Sequence[str], required: Sequence[str]) -> dict[str, int] | None:
    """Where each wanted input is in the batch, in the batch's order; None unless its names settle that."""
    if names is None or len(names) > count or not required or not set(required) <= set(names):
        return None
    return {name: position for position, name in enumerate(names) if name in wanted}


def _positions(target: Target, signature: Signature) -> tuple[_Order, _Order]:
    """Where in the batch each data input and each label is, in the order in which they are to be bound."""
    in_order = (
        _Order(dict(zip(target.data_names, range(len(signature.data))))),
        _Order(dict(zip(target.label_names, range(len(signature.labels))))),
    )
    names, label_names = signature.data_names, signature.label_names
    if names in (None, tuple(target.data_names)) and label_names in (None, tuple(target.label_names)):
        return in_order
    # Stock takes over the order of a described batch whenever it binds for one.
    rebinds = target.data is None or [each.shape for each in target.data] != list(signature.data)
    takes_batch_order = rebinds and not signature.named_by_iterator and not signature.parts
    if not (takes_batch_order or settings.is_on("names")):
        return in_order
    required = [each.name for each in target.labels or ()] or target.label_names
    if takes_batch_order and label_names and set(label_names) <= set(target.label_names):
        required = list(label_names)

    def ordered(
        found: dict[str, int] | None, bound: _Order, shapes: Sequence[Shape | None], described: Sequence[Shape] | None
    ) -> _Order:
        if found is None:
            return bound
        if described is not None and any(found.get(name, at) != at for name, at in bound.positions.items()):
            of_names = {name: described[at] for name, at in found.items()}
            # Stale descriptions and an iterator's may have other sizes, and the names still hold.
            may_be_stale = rebinds or signature.named_by_iterator
            tolerated = _differences(bound.positions, of_names, shapes) if may_be_stale else (0, 1)
            if _differences(found, of_names, shapes) > tolerated:
                return bound._replace(is_misdescribed=True)
        wanted = [*bound.positions, *target.data_names, *target.label_names]
        return _Order(found if takes_batch_order else {name: found[name] for name in wanted if name in found})

    data = _by_name(names, len(signature.data), target.data_names, target.data_names)
    labels = _by_name(label_names, len(signature.labels), target.label_names, required)
    return (
        ordered(data, in_order[0], signature.data, signature.data_described),
        ordered(labels, in_order[1], signature.labels, signature.labels_described),
    )


def _differences(
    positions: dict[str, int], described: dict[str, Shape], shapes: Sequence[Shape | None]
) -> tuple[int, Fraction]:
    """On how many axes the arrays at these positions are not as their inputs are described, and by what factor."""
    pairs = [(described[name], shapes[at]) for name, at in positions.items() if name in described]
    sizes = [each for told, shape in pairs for each in itertools.zip_longest(told, shape or told, fillvalue=0)]
    factor = Fraction(size(max(*each, 1) for each in sizes), size(max(min(each), 1) for each in sizes))
    return sum(one != other for one, other in sizes), factor


def match_batch(target: Target, reading: Reading) -> tuple[Side, Side]:
    """The data and the labels that the module takes."""
    signature, content = reading.signature, reading.contents[0]

    def side(order: _Order, shapes: Sequence[Shape | None], given: list[DataDesc] | None) -> Side:
        found = Side([], [], order.is_misdescribed)
        for name, position in order.positions.items():
            shape = shapes[position]
            if shape is None:
                break
            description = describe(name, shape, _at(given, position), target.descriptions.get(name))
            rows = rows_of([description]) * signature.parts if signature.parts else None
            found.inputs.append(description if rows is None else with_rows(description, rows))
            found.positions.append(position)
        return found

    data_at, labels_at = _positions(target, signature)
    data, labels = (
        side(data_at, signature.data, content.provide_data),
        side(labels_at, signature.labels, content.provide_label),
    )
    return data, labels._replace(inputs=[_in_layout_of(data.inputs, each, target) for each in labels.inputs])


def _at(descriptions: list[DataDesc] | None, position: int) -> DataDesc | None:
    """Stock does not look at a description unless it binds for it, so it may be anything."""
    given = descriptions[position] if descriptions and position < len(descriptions) else None
    return given if isinstance(given, (tuple, list)) and 2 <= len(given) <= 4 else None


def _in_layout_of(data: list[DataDesc], label: DataDesc, target: Target) -> DataDesc:
    """A label that was never bound or described follows time-major data."""
    if label.name in target.descriptions or not data or batch_axis(label) != 0 or batch_axis(data[0]) <= 0:
        return label
    following = changed(label, layout=data[0].layout)
    return following if rows_of([following]) == rows_of(data) else label
