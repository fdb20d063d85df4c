"""A program may fill one buffer for every batch, and describe a short batch as having only its real rows."""

from __future__ import annotations

from mxfix import events
from mxfix.errors import ShapeError
from mxfix.graph.model import Shape
from mxfix.host.types import DataDesc
from mxfix.module.inputs.batch import Reading
from mxfix.module.inputs.descriptions import Inputs, batch_axis, parsed, rows_of, with_rows
from mxfix.module.rebind.record import Record
from mxfix.settings import settings


def described_part(reading: Reading, bound: list[DataDesc] | None, first: Record) -> Reading:
    """The reading with the described shapes, if stock would run just those rows; otherwise the reading itself.

    `bound` is the data as it is bound now, if it is, and `first` is the record of the module's first bind.
    """
    signature, content = reading.signature, reading.contents[0]
    if not (signature.data_described or signature.labels_described) or signature.parts or not settings.is_on("rebind"):
        return reading
    if signature.data_described and bound is not None and [each.shape for each in bound] == list(signature.data):
        return reading  # stock looks at descriptions only if the arrays have other shapes than are bound
    inputs = parsed(content.provide_data, content.provide_label, {}).inputs
    if inputs is None or not _agree_on_fewer_rows(inputs, reading, first):
        return reading
    message = f"The batch is described as having {rows_of(inputs.data)} rows, and its arrays have more."
    message += "\nOnly the described rows run, as on stock."
    remedy = "If all should run, bring provide_data and provide_label up to date. If not, slice the arrays."
    events.emit(events.Notice(events.WARN, "rows not described", message, remedy, ShapeError), first.family.warned)
    labels = [shape and each.shape for each, shape in zip(inputs.labels, signature.labels)]
    return reading._replace(
        signature=signature._replace(
            data=tuple(each.shape for each in inputs.data),
            labels=(*labels, *signature.labels[len(labels) :]),
            data_described=None,
            labels_described=None,
        )
    )


def _agree_on_fewer_rows(inputs: Inputs, reading: Reading, first: Record) -> bool:
    signature, rows = reading.signature, rows_of(inputs.data)
    if len(inputs.data) != len(signature.data) or not 0 < rows < rows_of(list(first.descriptions.values())):
        return False
    # Without the layout that it was bound with, a description of fewer steps would pass for one of fewer rows.
    if any(batch_axis(each) != batch_axis(first.descriptions.get(each.name, each)) for each in inputs.data):
        return False
    if not inputs.labels and not all(shape is None or rows in shape for shape in signature.labels):
        return False
    pairs = [*zip(inputs.data, signature.data), *zip(inputs.labels, signature.labels)]
    return all(shape is None or _is_start_of(each, rows, shape) for each, shape in pairs)


def _is_start_of(description: DataDesc, rows: int, shape: Shape) -> bool:
    axis = batch_axis(description)
    if not 0 <= axis < len(shape):
        return description.shape == shape
    return rows_of([description]) == rows <= shape[axis] and with_rows(description, shape[axis]).shape == shape
