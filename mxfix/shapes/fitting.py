"""Whether a graph fits a set of inputs and the weights that exist, and if not, why."""

from __future__ import annotations

import re
from typing import Any, Iterator, NamedTuple

from mxfix import events, host
from mxfix.errors import MxfixError, ShapeError
from mxfix.graph.model import Shape
from mxfix.host import mx
from mxfix.shapes.batch import batch_axis, describe, rows_of, with_rows
from mxfix.shapes.inference import Analysis, Inferred, Rejected

INPUTS, WEIGHTS, BATCH, UNDECIDED = "graph rejects inputs", "weights do not fit", "malformed batch", "unknown shape"


class Misfit(Exception):
    """Why a graph cannot run some inputs. `kind` is one of the four above."""

    def __init__(self, kind: str, reason: str, remedy: str, error: type[MxfixError] = ShapeError) -> None:
        super().__init__(reason)
        self.kind, self.reason, self.remedy, self.error = kind, reason, remedy, error
        self.inputs: list[Any] = []
        self.weight = ""

    def to_keep(self) -> Misfit:
        """A copy with no traceback, whose frames would hold the module until the next garbage collection."""
        kept = Misfit(self.kind, self.reason, self.remedy, self.error)
        vars(kept).update(vars(self))
        return kept

    def refusal(self, subject: str, bound: dict[str, Any], error: type[MxfixError] | None = None) -> MxfixError:
        message = f"{headline(subject + ' cannot run', self.inputs, bound)}\n{self.reason}"
        remedy = f"The module is unchanged. {self.remedy}"
        # Stock raises one of these, depending on its version and on where it stumbles.
        also = (ValueError, AssertionError)
        return events.refusal(events.Notice(events.REFUSE, self.kind, message, remedy, error or self.error, also))


class Target(NamedTuple):
    """A graph, and all that it has to agree with."""

    analysis: Analysis
    data_names: list[str]
    label_names: list[str]
    descriptions: dict[str, Any]  # of the inputs as they were first bound
    weights: dict[str, Shape]
    workload: list[float]
    data: list[Any] | None = None  # as bound now
    labels: list[Any] | None = None


class FittedShapes(NamedTuple):
    devices: list[Inferred]
    placeholders: list[Any]  # descriptions of labels that were not given


def headline(opening: str, inputs: list[Any], bound: dict[str, Any]) -> str:
    """Names the inputs whose shapes are new, and each axis that changed."""
    changed = [each for each in inputs if each.name not in bound or bound[each.name].shape != each.shape] or inputs
    listed = " and ".join(f"input {each.name!r} of shape {each.shape}" for each in changed)
    lines = [f"{opening} {listed or 'this batch'}."]
    for each in changed:
        old = bound[each.name].shape if each.name in bound else each.shape
        if len(old) != len(each.shape):
            lines.append(f"{each.name!r} was bound with {len(old)} axes, as {old}.")
            continue
        for axis, (was, now) in enumerate(zip(old, each.shape)):
            if was != now:
                lines.append(f"Axis {axis} of {each.name!r} is {now}, and was bound as {was}.")
    return "\n".join(lines)


def fit_inputs(target: Target, data: list[Any], labels: list[Any]) -> FittedShapes:
    """Raises Misfit unless the graph can run these inputs on every device."""
    given = {each.name for each in labels}
    absent = [name for name in target.label_names if name not in given]
    misfits = []
    for guesses in label_guesses(target, data, absent):
        try:
            devices = _fit_devices(target, [*data, *labels, *guesses])
        except Misfit as misfit:
            misfit.inputs = [*data, *labels]
            misfits.append(misfit.to_keep())
            continue
        inferred = [
            describe(name, devices[0].named[name], None, target.descriptions[name])
            for name in absent
            if name in target.descriptions and name in devices[0].named
        ]
        placeholders = [with_rows(each, rows_of(data)) for each in inferred]
        # A label whose inferred shape has no row for each row of data cannot be described to MXNet.
        whole = len(devices) > 1 or placeholders == inferred
        return FittedShapes(devices, placeholders if whole else [])
    # A guessed label is not the user's fault, so prefer what was wrong without it.
    raise next((misfit for misfit in reversed(misfits) if misfit.kind != UNDECIDED), misfits[0]).to_keep()


def label_guesses(target: Target, data: list[Any], absent: list[str]) -> Iterator[list[Any]]:
    """A graph needs an array for an absent label too. Any shape that fits will do."""
    bound = [target.descriptions[name] for name in absent if name in target.descriptions]
    if bound:
        yield [with_rows(each, rows_of(data)) for each in bound]
        for each in data:
            old = target.descriptions.get(each.name, each).shape
            new_sizes = {was: now for axis, (was, now) in enumerate(zip(old, each.shape)) if axis != batch_axis(each)}
            if any(was != now for was, now in new_sizes.items()):
                scaled = [describe(one.name, [new_sizes.get(s, s) for s in one.shape], None, one) for one in bound]
                yield [with_rows(one, rows_of(data)) for one in scaled]
    yield []


def _fit_devices(target: Target, inputs: list[Any]) -> list[Inferred]:
    shares = device_rows(inputs, target.workload)
    found = {rows: fit_shapes(target.analysis, share(inputs, rows), target.weights) for rows in dict.fromkeys(shares)}
    return [found[rows] for rows in shares]


def share(inputs: list[Any], rows: int) -> dict[str, Shape]:
    """The shapes on a device that gets this many rows."""
    return dict(with_rows(each, rows) for each in inputs)


def device_rows(inputs: list[Any], workload: list[float]) -> list[int]:
    divided = [each for each in inputs if batch_axis(each) >= 0]
    rows = rows_of(divided)
    for each in divided:
        axis = batch_axis(each)
        if axis >= len(each.shape):
            reason = f"{each.name!r} has no axis {axis}, where its layout {each.layout!r} puts the batch."
            raise Misfit(BATCH, reason, "Give it the axes that it was bound with.")
        if each.shape[axis] != rows:
            reason = f"{each.name!r} has {each.shape[axis]} rows on axis {axis}, but {divided[0].name!r} has {rows}."
            raise Misfit(
                BATCH, reason, "Give every input one row for each example; for time-major data, bind a layout."
            )
    if not divided:
        return [0] * len(workload)
    if rows == 0:
        reason = f"The batch is empty: {divided[0].name!r} has 0 rows on axis {batch_axis(divided[0])}."
        raise Misfit(BATCH, reason, "Skip empty batches.")
    try:
        return [part.stop - part.start for part in mx.executor_manager._split_input_slice(rows, workload)]
    except ValueError:
        reason = f"{divided[0].name!r} has {rows} rows on axis {batch_axis(divided[0])}"
        reason += f", and MXNet's division of them leaves one of the {len(workload)} devices with none."
        raise Misfit(BATCH, reason, "Pad the batch and set its `pad`, or leave it out.") from None


def fit_shapes(analysis: Analysis, inputs: dict[str, Shape], weights: dict[str, Shape]) -> Inferred:
    try:
        found = analysis.shapes({**weights, **inputs})
    except Rejected as rejection:
        raise _blame(analysis, inputs, weights, rejection) from None
    unknown = sorted(analysis.names - set(found.named))
    if not unknown and not host.zero_is_a_size():
        for name, shape in inputs.items():
            if 0 in shape and name in found.named and None in found.outputs:
                raise Misfit(BATCH, f"The batch is empty: axis {shape.index(0)} of {name!r} is 0.", "Skip it.")
    if unknown or (None in found.outputs and not analysis.is_dynamic()):
        what = ", ".join(map(repr, unknown)) or "its outputs"
        raise Misfit(UNDECIDED, f"The shape of {what} cannot be inferred from these.", "Give every input a shape.")
    return found


def misshapen_weights(analysis: Analysis, inputs: dict[str, Shape], weights: dict[str, Shape]) -> dict[str, str]:
    """A sentence on each weight that these inputs need in another shape."""
    try:
        needed = analysis.shapes(inputs).named
    except Rejected as rejection:
        # A weight that declares its own shape, as Gluon's do, fails this way.
        needed = _needed_by_operator(analysis, weights, rejection)
    wrong = {name: shape for name, shape in needed.items() if name not in inputs and weights.get(name, shape) != shape}
    if not wrong:
        return {}
    survey = analysis.survey(keep=False)
    return {
        name: f"{name!r} is {weights[name]} and would have to be {shape} (operator {survey.first_reader(name)})."
        for name, shape in wrong.items()
    }


def _blame(analysis: Analysis, inputs: dict[str, Shape], weights: dict[str, Shape], rejection: Rejected) -> Misfit:
    """Is it the inputs or a weight? Another bucket may take the inputs; a wrong weight is another network."""
    for name, reason in misshapen_weights(analysis, inputs, weights).items():
        remedy = "Check the number of features; if it is the length that varies, pool over time before that operator."
        if re.search("label|state", name):
            remedy = f"If {name!r} is an input, list it in label_names or state_names."
        misfit = Misfit(WEIGHTS, reason, remedy)
        misfit.weight = name
        return misfit
    where = f"Operator {rejection.operator}" if rejection.operator else "The graph"
    remedy = "Give the input the sizes that the graph was written for, or write it with 0 or -1 for sizes that vary."
    return Misfit(INPUTS, f"{where} objects: {rejection.reason.rstrip('.')}.", remedy)


def _needed_by_operator(analysis: Analysis, weights: dict[str, Shape], rejection: Rejected) -> dict[str, Shape]:
    found = re.search(r"Provided ?= ?[\[(](.*?)[\])], inferred shape ?= ?[\[(](.*?)[\])]", rejection.reason)
    if not found:
        return {}
    provided, needed = (tuple(map(int, re.findall(r"\d+", text))) for text in found.groups())
    read = analysis.survey(keep=False).variables_of(rejection.operator)
    return {name: needed for name in read if weights.get(name) == provided}
