"""Judges a reshape by whether it keeps each varying size whole, and apart from the numbers that it states."""

from __future__ import annotations

from typing import Iterator

from mxfix.graph.sizes import Factor, loses_values, regrouped, regrouping, spelled_out
from mxfix.transforms.verdict.resizing import Doubt, Evidence, Resizing, SizeChange
from mxfix.transforms.verdict.stated_sizes import Stated


def judge_reshape(resizing: Resizing, index: int) -> Iterator[Doubt | Stated]:
    """Yield its doubts, and the sizes that it cuts from a varying axis, which something else may pin."""
    node, output = resizing.graph.nodes[index], resizing.output(index)
    dims, data = resizing.dims(node.inputs[0]), resizing.inputs(index)[0]
    doubt = Doubt(node.name, f"reshapes to {node.text('shape')}, which may hold the {_word(resizing)}")
    if loses_values(node, data.new, output.new):
        yield doubt._replace(is_certain=True)
    elif not dims or not output.is_comparable or output.old is None:
        if any(resizing.is_like_a_length(number or 0) for number in node.numbers("shape")):
            yield doubt
    elif any(factor.varies for dim in dims for factor in dim):
        found, stated = regrouping(dims, output), spelled_out(node, len(output.old))
        if found is None:
            is_single = all(factor.old == 1 for dim in dims for factor in dim if factor.varies)
            # As in (0, -1, 2 * width), where the rows stay and the width lies whole within the stated size.
            rows, first = dims[0].extent, output.old[0]
            is_whole = (first == rows.old if rows.varies else first % rows.old == 0) and regrouped(dims, output.old)
            yield doubt._replace(
                evidence=Evidence.NONE if is_single else Evidence.FITS if is_whole else Evidence.FITS_ANOTHER
            )
            return
        loops = {Factor(source.length, length) for source, length in resizing.how.steps.items()}
        for axis, piece, rest in found.cuts:
            varying, is_alone = piece if piece.varies else rest, found.dims[axis] == (piece,)
            if is_alone and {piece, rest} & loops:
                continue
            if is_alone and axis and piece.varies:  # frames of a fixed size, as in (0, -1, 80)
                yield Stated(index, axis + 1 - len(output.old))
            elif varying.old == 1:
                yield doubt._replace(evidence=Evidence.FITS)
            elif is_alone and not piece.varies:  # a fixed number of parts, as in (0, 4, -1)
                yield Stated(index, axis - len(output.old))
            elif not (is_alone and resizing.how.is_batch and resizing.is_small(rest.old)):  # rows that come in pairs
                yield doubt._replace(evidence=Evidence.FITS_ANOTHER)
        for axis, dim in enumerate(found.dims):
            if axis and axis in stated and not (dim.extent.varies or found.cuts) and any(each.varies for each in dim):
                yield doubt._replace(evidence=Evidence.FITS_ANOTHER)  # it takes more rows for fewer steps
            is_merged = len(dim) > 1 or (dim and dim[0].old not in resizing.how.lengths)
            if axis - 1 in stated and output.old[axis - 1] == 1 and is_merged and dim[0].varies:
                yield from _beside_a_one(resizing.how, doubt, is_first=axis == 1)


def _beside_a_one(how: SizeChange, doubt: Doubt, *, is_first: bool) -> Iterator[Doubt]:
    """The 1 of (1, -1, 4) may be a batch size of one, and then a second row would be joined to the first."""
    if how.is_own and 1 in how.lengths:
        yield doubt
    elif not how.is_own and how.is_batch and is_first:
        yield doubt._replace(evidence=Evidence.FITS if 1 in how.lengths else Evidence.OTHER_DIVISOR)


def _word(resizing: Resizing) -> str:
    return "batch size" if resizing.how.is_batch else "length"
