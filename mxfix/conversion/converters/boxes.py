"""Converters for the operators of detectors. They give MXNet's fixed shapes, with -1 for a box that was dropped."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mxfix.conversion.converters.calls import OperatorCall, converts
from mxfix.conversion.writer import BOOL, INT64, Tensor
from mxfix.graph.errors import OperatorError

_DROPPED = -1


class _Boxes(NamedTuple):
    """Two tensors with x and y on the last axis: the low and the high corner, or the centre and the size."""

    first: Tensor
    second: Tensor

    @classmethod
    def of(cls, rows: Tensor, start: int = 0) -> _Boxes:
        return cls(rows.slice(-1, start, start + 2), rows.slice(-1, start + 2, start + 4))

    def corners(self) -> _Boxes:
        half = self.second / 2
        return _Boxes(self.first - half, self.first + half)

    def centred(self) -> _Boxes:
        return _Boxes((self.first + self.second) / 2, self.second - self.first)

    def joined(self) -> Tensor:
        return self.first.writer.concat(self, -1)


def _vector(call: OperatorCall, values: object) -> Tensor:
    return call.writer.constant(np.array(values, call.dtype))


@converts("_contrib_MultiBoxPrior")
def anchors(call: OperatorCall) -> Tensor:
    """Each cell of the map has every size at the first ratio, and then the first size at every other ratio."""
    data, sizes, ratios, steps = call.data, call.reals("sizes"), np.sqrt(call.reals("ratios")), call.reals("steps")
    extents = [data.size(axis).cast(call.dtype) for axis in (2, 3)]
    down, across = (
        (data.positions(2 + at).cast(call.dtype) + offset) / (1 / steps[at] if min(steps) > 0 else extents[at])
        for at, offset in enumerate(call.reals("offsets"))
    )
    centres = across.reshape(1, -1, 1, 1) * _vector(call, [1, 0]) + down.reshape(-1, 1, 1, 1) * _vector(call, [0, 1])
    kinds = [*((size, ratios[0]) for size in sizes), *((sizes[0], ratio) for ratio in ratios[1:])]
    aspect = call.writer.concat([extents[0] / extents[1], _vector(call, [1])], 0)
    boxes = _Boxes(centres, _vector(call, [[size * ratio, size / ratio] for size, ratio in kinds]) * aspect)
    listed = boxes.corners().joined().reshape(1, -1, 4)
    return listed.clip(0, 1) if call.flag("clip") else listed


def _decoded(offsets: Tensor, anchors: _Boxes, most_growth: float = 0) -> Tensor:
    """Corners, from offsets that move and stretch anchors of a centre and a size."""
    shift, growth = _Boxes.of(offsets)
    growth = growth.then("Min", most_growth) if most_growth > 0 else growth
    return _Boxes(shift * anchors.second + anchors.first, growth.then("Exp") * anchors.second).corners().joined()


@converts("_contrib_box_decode")
def box_decode(call: OperatorCall) -> Tensor:
    offsets = call.data * _vector(call, [call.real(f"std{at}") for at in range(4)])
    given = _Boxes.of(call.inputs[1])
    return _decoded(offsets, given.centred() if call.word("format") == "corner" else given, call.real("clip"))


def _best_first(scores: Tensor, is_valid: Tensor, topk: int) -> Tensor:
    """The places of the `topk` best valid scores, or of all, on (batch, box, 1). Equal scores keep their order."""
    count = scores.size(1).then("Min", topk) if topk > 0 else scores.size(1)
    return is_valid.where(scores, -np.inf).top(count, 1)[1]


def _filled_up(best: Tensor, rows: Tensor) -> Tensor:
    """With dropped rows behind them, so that there are as many as `rows` has."""
    return best.then("Pad", best.writer.vector([0, 0, 0, 0, rows.size(1) - best.size(1), 0]), _DROPPED)


def _gathered(rows: Tensor, places: Tensor) -> Tensor:
    return rows.then("GatherND", places, batch_dims=1)


def _moved_up(rows: Tensor, is_kept: Tensor) -> Tensor:
    """The rows that are kept, in their order, and then dropped ones."""
    flags, places = is_kept.cast(np.float32).top(rows.size(1), 1)
    return flags.cast(BOOL).where(_gathered(rows, places), _DROPPED)


def _survivors(boxes: _Boxes, is_valid: Tensor, classes: Tensor | None, overlap: float) -> Tensor:
    """Which boxes no earlier survivor of their class overlaps by more than a share. All are (batch, box, column)."""
    writer = is_valid.writer
    # A box that is turned inside out overlaps nothing in MXNet, where ONNX would turn it back.
    corners = _Boxes(boxes.first, boxes.second.then("Max", boxes.first)).joined().cast(np.float32)
    ranks = (is_valid.size(1) - is_valid.positions(1)).cast(np.float32)
    competes = is_valid.transpose(0, 2, 1)
    if classes is not None:
        whole = is_valid.where(classes.cast(INT64), 0).transpose(0, 2, 1)
        competes = competes & whole.equals(whole.reshape(-1).then("Unique").unsqueeze(1))
    limits = [writer.constant(np.array([each], "float32")) for each in (min(overlap, 1), 0.5)]
    chosen = corners.then("NonMaxSuppression", competes.where(ranks, 0), is_valid.size(1), *limits)
    marks = writer.full(writer.vector([chosen.size(0), 1]), 1, np.float32)
    none = writer.full(is_valid.sizes(), 0, np.float32)
    return none.then("ScatterND", chosen.then("Gather", [0, 2], axis=1), marks).cast(BOOL)


@converts("_contrib_box_nms")
def box_nms(call: OperatorCall) -> Tensor:
    def column(rows: Tensor, name: str) -> Tensor:
        return rows.slice(2, call.integer(name), call.integer(name) + 1)

    topk, start, has_classes = call.integer("topk"), call.integer("coord_start"), call.integer("id_index") >= 0
    if topk == 0:
        return call.data
    if call.real("overlap_thresh") < 0:
        raise OperatorError(reason="overlap_thresh is negative")
    rows = call.data.reshape(-1, call.data.sizes(-2))
    is_valid = column(rows, "score_index") > call.real("valid_thresh")
    if has_classes:
        is_valid = is_valid & ~column(rows, "id_index").equals(call.integer("background_id"))
    places = _best_first(column(rows, "score_index"), is_valid, topk)
    best = _gathered(rows, places)
    boxes = _Boxes.of(best, start).corners() if call.word("in_format") == "center" else _Boxes.of(best, start)
    classes = column(best, "id_index") if has_classes and not call.flag("force_suppress") else None
    kept = _moved_up(best, _survivors(boxes, _gathered(is_valid, places), classes, call.real("overlap_thresh")))
    if call.word("in_format") != call.word("out_format"):
        kept = _in_the_other_format(kept, start, call.word("out_format"))
    return _filled_up(kept, rows).reshape(call.data.sizes())


def _in_the_other_format(rows: Tensor, start: int, name: str) -> Tensor:
    """MXNet takes any box that begins with a negative number for a dropped one, and leaves it as it is."""
    boxes = _Boxes.of(rows, start)
    changed = (boxes.centred() if name == "center" else boxes.corners()).joined()
    changed = (rows.slice(2, start, start + 1) < 0).where(boxes.joined(), changed)
    return rows.writer.concat([rows.slice(2, 0, start), changed, rows.slice(2, start + 4)], 2)


@converts("_contrib_MultiBoxDetection")
def detections(call: OperatorCall) -> Tensor:
    """Rows of class, score and corners. A suppressed row stays in its place, with the class -1."""
    (chances, offsets, given), writer = call.inputs, call.writer
    objects = chances.slice(1, 1).transpose(0, 2, 1)
    scores, classes = objects.reduce("ReduceMax", [2]), objects.then("ArgMax", axis=2).cast(call.dtype)
    corners = _decoded(offsets.reshape(0, -1, 4) * _vector(call, call.reals("variances")), _Boxes.of(given).centred())
    rows = writer.concat([classes, scores, corners.clip(0, 1) if call.flag("clip") else corners], 2)
    is_valid = (scores >= call.real("threshold")) & (scores > -1)
    found, overlap, topk = _moved_up(rows, is_valid), call.real("nms_threshold"), call.integer("nms_topk")
    if not 0 < overlap <= 1:
        return found
    places = _best_first(scores, is_valid, topk)
    is_valid = _gathered(is_valid, places)
    best = is_valid.where(_gathered(rows, places), _DROPPED)
    classes = best.slice(2, 0, 1)
    # This operator suppresses at the threshold, and ONNX's only above it.
    just_below = float(np.nextafter(np.float32(overlap), np.float32(0)))
    survives = _survivors(_Boxes.of(best, 2), is_valid, None if call.flag("force_suppress") else classes, just_below)
    # Behind the best rows, MXNet leaves what stood there before it sorted them.
    rest = writer.concat([best.slice(2, 1), found.slice(1, best.size(1)).slice(2, 1)], 1)
    return writer.concat([_filled_up(survives.where(classes, _DROPPED), rows), rest], 2)
