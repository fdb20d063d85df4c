"""Whether a graph fits a set of inputs and the weights that exist, and if not, why."""

from __future__ import annotations

import re
from typing import Iterator, NamedTuple

from mxfix import events, host
from mxfix.errors import MxfixError, ShapeError
from mxfix.graph import roles
from mxfix.graph.analysis import Analysis
from mxfix.graph.errors import InferenceError
from mxfix.graph.inference import Inferred
from mxfix.graph.model import Shape
from mxfix.graph.sizes import outputs_vary
from mxfix.host.executors import divide_rows
from mxfix.host.types import DataDesc
from mxfix.module.inputs import label_guesses
from mxfix.module.inputs.descriptions import Described, as_on_stock, batch_axis, changed, rows_of, with_rows

INPUTS, WEIGHTS, BATCH, UNDECIDED = "graph rejects inputs", "weights do not fit", "malformed batch", "unknown shape"


class ShapeMismatch(Exception):
    """Why a graph cannot run some inputs. `kind` is one of the four above."""

    def __init__(self, kind: str, reason: str, remedy: str, error: type[MxfixError] = ShapeError) -> None:
        super().__init__(reason)
        self.kind, self.reason, self.remedy, self.error = kind, reason, remedy, error
        self.inputs: list[DataDesc] = []
        self.weight = ""
        self.also: tuple[type, ...] = ()  # what else stock raises here
        self.has_own_remedy = False  # one that is better than any advice on keys or unrolling

    def to_keep(self) -> ShapeMismatch:
        """A copy with no traceback, whose frames would hold the module until the next garbage collection."""
        kept = ShapeMismatch(self.kind, self.reason, self.remedy, self.error)
        vars(kept).update(vars(self))
        return kept

    def refusal(self, subject: str, bound: Described, error: type[MxfixError] | None = None) -> MxfixError:
        message = f"{headline(subject + ' cannot run', self.inputs, bound)}\n{self.reason}"
        remedy = f"The module is unchanged. {self.remedy}"
        # Stock raises one of these, depending on its version and on where it stumbles.
        also = (ValueError, AssertionError, *self.also)
        return events.refusal(events.Notice(events.REFUSE, self.kind, message, remedy, error or self.error, also))


class Target(NamedTuple):
    """A graph, and all that it has to agree with."""

    analysis: Analysis
    data_names: list[str]
    label_names: list[str]
    descriptions: Described  # of the inputs as they were first bound
    weights: dict[str, Shape]
    workload: list[float]
    data: list[DataDesc] | None = None  # as bound now
    labels: list[DataDesc] | None = None
    may_adopt_labels: bool = False  # a weight that only a loss reads, as its label, may be taken for a label
    takes_labels: bool = True  # False for a member of a SequentialModule without `take_labels`
    learns: bool = False  # it is bound for training, and has an optimizer


class FittedShapes(NamedTuple):
    devices: list[Inferred]
    placeholders: list[DataDesc]  # descriptions of labels that were not given


def headline(opening: str, inputs: list[DataDesc], bound: Described) -> str:
    """Names the inputs whose shapes are new, and each axis that changed."""
    new = [each for each in inputs if each.name not in bound or bound[each.name].shape != each.shape] or inputs
    listed = " and ".join(f"input {each.name!r} of shape {each.shape}" for each in new)
    lines = [f"{opening} {listed or 'this batch'}."]
    for each in new:
        old = bound[each.name].shape if each.name in bound else each.shape
        if len(old) != len(each.shape):
            lines.append(f"{each.name!r} was bound with {len(old)} axes, as {old}.")
            continue
        for axis, (was, now) in enumerate(zip(old, each.shape)):
            if was != now:
                lines.append(f"Axis {axis} of {each.name!r} is {now}, and was bound as {was}.")
    return "\n".join(lines)


def fit_inputs(target: Target, data: list[DataDesc], labels: list[DataDesc]) -> FittedShapes:
    """Raises ShapeMismatch unless the graph can run these inputs on every device."""
    given = {each.name for each in labels}
    absent = [name for name in target.label_names if name not in given]
    misfits: list[ShapeMismatch] = []
    for guesses in _guesses(target, data, labels, absent, misfits):
        try:
            devices = _fit_devices(target, [*data, *labels, *guesses])
        except ShapeMismatch as misfit:
            misfit.inputs = [*data, *labels]
            misfits.append(misfit.to_keep())
            continue
        placeholders = _placeholders(target, devices, rows_of(data), absent, guesses)
        return FittedShapes(devices, placeholders)
    raise _most_telling(misfits).to_keep()


def _guesses(
    target: Target, data: list[DataDesc], labels: list[DataDesc], absent: list[str], misfits: list[ShapeMismatch]
) -> Iterator[list[DataDesc]]:
    """Shapes for the absent labels. `misfits` is what the caller has found wrong with the guesses so far."""
    yield from label_guesses.like_the_bound(target.descriptions, data, absent)
    yield []
    if absent and misfits[-1].kind in (UNDECIDED, INPUTS):  # some operators reject a label without a shape
        before = len(misfits)
        yield from label_guesses.from_the_losses(target.analysis, [*data, *labels], absent)
        del misfits[before:]


def _most_telling(misfits: list[ShapeMismatch]) -> ShapeMismatch:
    """A guessed label is not the user's fault, so prefer what was wrong without it."""
    return next((misfit for misfit in reversed(misfits) if misfit.kind != UNDECIDED), misfits[0])


def _placeholders(
    target: Target, devices: list[Inferred], rows: int, absent: list[str], guesses: list[DataDesc]
) -> list[DataDesc]:
    known = {**target.descriptions, **{each.name: each for each in guesses}}
    found = devices[0].named
    inferred = [changed(known[name], shape=found[name]) for name in absent if name in known and name in found]
    placeholders = [with_rows(each, rows) for each in inferred]
    # A label whose inferred shape has no row for each row of data cannot be described to MXNet.
    return placeholders if len(devices) > 1 or placeholders == inferred else []


def _fit_devices(target: Target, inputs: list[DataDesc]) -> list[Inferred]:
    shares = device_rows(inputs, target.workload)
    try:
        found = {rows: fit_shapes(target.analysis, share(inputs, rows), target.weights) for rows in set(shares)}
    except ShapeMismatch as misfit:
        if len(shares) > 1 and time_major_remedy(inputs) and fits(target._replace(workload=[1]), inputs):
            misfit.reason += f"\nThe {len(shares)} devices divide axis 0, and the graph needs all of it."
            misfit.remedy, misfit.has_own_remedy = time_major_remedy(inputs), True
        raise
    return [found[rows] for rows in shares]


def fits(target: Target, inputs: list[DataDesc]) -> bool:
    """Whether these very inputs will do, with no label guessed."""
    try:
        _fit_devices(target, inputs)
    except ShapeMismatch:
        return False
    return True


def time_major_remedy(inputs: list[DataDesc]) -> str:
    """The descriptions to write, if the inputs would agree with their batch on axis 1."""
    sequences = [each for each in inputs if batch_axis(each) == 0 and len(each.shape) > 1]
    for count in range(1, len(sequences) + 1):
        turned = {each.name: changed(each, layout="TNCHW"[: len(each.shape)]) for each in sequences[:count]}
        rest = [each for each in inputs if each.name not in turned and batch_axis(each) >= 0]
        if len({rows_of([each]) for each in [*turned.values(), *rest]}) == 1:
            written = [
                f"mx.io.DataDesc({name!r}, {each.shape}, layout={each.layout!r})" for name, each in turned.items()
            ]
            return f"If time comes first, say so when you bind: {' and '.join(written)}."
    return ""


def rows_reach_outputs(analysis: Analysis, data: list[DataDesc]) -> bool:
    """Whether more rows, on the axes that the layouts name, give larger outputs. If not, those are no batch axes."""
    return bool(outputs_vary(analysis.probe, *(share(data, rows_of(data) * times) for times in (1, 2))))


def likely_layouts(
    analysis: Analysis, data: list[DataDesc], labels: list[DataDesc]
) -> list[tuple[list[DataDesc], list[DataDesc]]]:
    """The inputs with the layouts that they inherited, and as stock reads them; the likelier first."""
    on_stock = [as_on_stock(each) for each in data], [as_on_stock(each) for each in labels]
    if all(one is other for one, other in zip([*data, *labels], [*on_stock[0], *on_stock[1]])):
        return [(data, labels)]
    stock_is_right = rows_reach_outputs(analysis, on_stock[0]) and not rows_reach_outputs(analysis, data)
    return [on_stock, (data, labels)] if stock_is_right else [(data, labels), on_stock]


def share(inputs: list[DataDesc], rows: int) -> dict[str, Shape]:
    """The shapes on a device that gets this many rows."""
    return dict(each if rows_of([each]) == rows else with_rows(each, rows) for each in inputs)


def device_rows(inputs: list[DataDesc], workload: list[float]) -> list[int]:
    divided = [each for each in inputs if batch_axis(each) >= 0]
    rows = rows_of(divided)
    for each in divided:
        axis = batch_axis(each)
        if axis >= len(each.shape):
            reason = f"{each.name!r} has no axis {axis}, where its layout {each.layout!r} puts the batch."
            raise ShapeMismatch(BATCH, reason, "Give it the axes that it was bound with.")
        if each.shape[axis] != rows:
            reason = f"{each.name!r} has {each.shape[axis]} rows on axis {axis}, but {divided[0].name!r} has {rows}."
            time_major = time_major_remedy(divided)
            raise ShapeMismatch(BATCH, reason, f"Give every input one row for each example. {time_major}".strip())
    if not divided or (rows and len(workload) == 1):
        return [rows] * len(workload)
    if rows == 0:
        reason = f"The batch is empty: {divided[0].name!r} has 0 rows on axis {batch_axis(divided[0])}."
        raise ShapeMismatch(BATCH, reason, "Skip empty batches.")
    try:
        return divide_rows(rows, workload)
    except ValueError:
        reason = f"{divided[0].name!r} has {rows} rows on axis {batch_axis(divided[0])}"
        reason += f", and MXNet's division of them leaves one of the {len(workload)} devices with none."
        raise ShapeMismatch(BATCH, reason, "Pad the batch and set its `pad`, or leave it out.") from None


def fit_shapes(analysis: Analysis, inputs: dict[str, Shape], weights: dict[str, Shape]) -> Inferred:
    try:
        found = analysis.shapes({**weights, **inputs})
    except InferenceError as rejection:
        raise _blame(analysis, inputs, weights, rejection) from None
    unknown = sorted(analysis.names - set(found.named))
    if not unknown and not host.zero_is_a_size():
        for name, shape in inputs.items():
            if 0 in shape and name in found.named and None in found.outputs:
                raise ShapeMismatch(BATCH, f"The batch is empty: axis {shape.index(0)} of {name!r} is 0.", "Skip it.")
    if unknown or (None in found.outputs and not analysis.is_dynamic()):
        what = ", ".join(map(repr, unknown)) or "its outputs"
        raise ShapeMismatch(
            UNDECIDED, f"The shape of {what} cannot be inferred from these.", "Give every input a shape."
        )
    return found


def misshapen_weights(analysis: Analysis, inputs: dict[str, Shape], weights: dict[str, Shape]) -> dict[str, str]:
    """A sentence on each weight that these inputs need in another shape."""
    try:
        needed = analysis.shapes(inputs).named
    except InferenceError as rejection:
        # A weight that declares its own shape, as Gluon's do, fails this way.
        needed = _needed_by_operator(analysis, weights, rejection)
    wrong = {name: shape for name, shape in needed.items() if name not in inputs and weights.get(name, shape) != shape}
    if not wrong:
        return {}
    internals = analysis.internals(keep=False)
    return {
        name: f"{name!r} is {weights[name]} and would have to be {shape} (operator {internals.first_reader(name)})."
        for name, shape in wrong.items()
    }


def _blame(
    analysis: Analysis, inputs: dict[str, Shape], weights: dict[str, Shape], rejection: InferenceError
) -> ShapeMismatch:
    """Is it the inputs or a weight? Another bucket may take the inputs; a wrong weight is another network."""
    for name, reason in misshapen_weights(analysis, inputs, weights).items():
        remedy = "Check the number of features; if it is the length that varies, pool over time before that operator."
        if name in roles.states(analysis.internals(keep=False).graph):
            remedy = f"The graph starts a recurrence from {name!r}. Unless it is learned, list it in state_names."
        elif name in analysis.roles.labels:
            remedy = f"The graph reads {name!r} as a label: list it in label_names."
        elif name not in analysis.roles.weights:
            remedy += f" If {name!r} is an input, list it in data_names, label_names or state_names."
        misfit = ShapeMismatch(WEIGHTS, reason, remedy)
        misfit.weight = name
        return misfit
    remedy = "Give the input the sizes that the graph was written for, or write it with 0 or -1 for sizes that vary."
    return ShapeMismatch(INPUTS, str(rejection), remedy)


def _needed_by_operator(analysis: Analysis, weights: dict[str, Shape], rejection: InferenceError) -> dict[str, Shape]:
    found = re.search(r"Provided ?= ?[\[(](.*?)[\])], inferred shape ?= ?[\[(](.*?)[\])]", rejection.detail)
    if not found:
        return {}
    provided, needed = (tuple(map(int, re.findall(r"\d+", text))) for text in found.groups())
    read = analysis.internals(keep=False).variables_of(rejection.operator)
    return {name: needed for name in read if weights.get(name) == provided}
