"""The RNN operator for a cell, with the cell's own weights joined in the graph.

The operator takes one vector: the weights of the inputs, those of the state, and then two biases, each with its
gates one below the other. Gradients flow back through the joining to the user's variables.
"""

from __future__ import annotations

import os
from typing import Iterator, NamedTuple, Sequence

from mxfix.graph.model import Entry, size
from mxfix.rewrite.fuse.algebra import Bias, Columns, Product
from mxfix.rewrite.fuse.cells import Sum
from mxfix.rewrite.fuse.chains import Chain
from mxfix.rewrite.fuse.facts import Facts
from mxfix.rewrite.fuse.writing import New, Value, concat, make, reshape, total


class _Band(NamedTuple):
    """Gates that lie one below the other in the user's weights too, and so are cut out together."""

    terms: Sum  # of the first of them
    rows: int


def operator_for(facts: Facts, chain: Chain, inputs: Sequence[Value], states: Sequence[Value | None]) -> New:
    """`inputs` are sequences with time first. A state of None is zeros, of whatever batch size."""
    cell = chain.cell
    # The reshape also keeps gradients from being added into the operator's, which it may not support.
    data = concat([reshape(each, 0, 0, -1) for each in inputs], axis=2)
    zeros = make("_zeros", shape=(1, 0, cell.width), dtype="float32")
    initial = [zeros if state is None else make("expand_dims", state, axis=0) for state in states]
    attrs = {"mode": cell.mode, "state_size": str(cell.width), "num_layers": "1", "state_outputs": "False"}
    return New("RNN", [data, _packed(facts, chain), *initial], attrs, _name(facts, chain))


def _name(facts: Facts, chain: Chain) -> str:
    """What the names of the weights start with, such as "encoder_l0"."""
    names = [facts.graph.nodes[index].name for index in facts.variables_behind(chain.weights)]
    return os.path.commonprefix(names).rpartition("_")[0] or chain.cell.mode  # noqa: RUF071


def _packed(facts: Facts, chain: Chain) -> Value:
    cell = chain.cell
    of_inputs, of_state = [gate.of_inputs for gate in cell.gates], [gate.of_state for gate in cell.gates]
    matrices = [
        concat([_matrix(facts, of_inputs, source, cell.width) for source in chain.inputs], axis=1),
        _matrix(facts, of_state, cell.state, cell.width),
    ]
    biases = [_bias(facts, band) for sums in (of_inputs, of_state) for band in _bands(sums, None, cell.width)]
    return concat([*(reshape(matrix, -1) for matrix in matrices), *biases], axis=0)


def _bands(sums: list[Sum], source: Entry | None, width: int) -> Iterator[_Band]:
    """Of the terms that multiply this source; for None, of the biases."""
    band: _Band | None = None
    for each in sums:
        terms = {term: value for term, value in each.items() if getattr(term, "source", None) == source}
        if band and terms == _further_down(band):
            band = band._replace(rows=band.rows + width)
        else:
            yield from [band] if band else []
            band = _Band(terms, width)
    yield from [band] if band else []


def _further_down(band: _Band) -> Sum:
    return {term and term._replace(start=term.start + band.rows): value for term, value in band.terms.items()}


def _matrix(facts: Facts, sums: list[Sum], source: Entry, width: int) -> Value:
    columns = size(facts.shape(source)[1:])
    bands = []
    for band in _bands(sums, source, width):
        blocks = [
            _scaled(_block(facts, term, band.rows, columns), value)
            for term, value in band.terms.items()
            if isinstance(term, (Columns, Product))
        ]
        bands.append(total(blocks) if blocks else make("_zeros", shape=(band.rows, columns), dtype="float32"))
    return concat(bands, axis=0)


def _block(facts: Facts, term: Columns | Product, rows: int, columns: int) -> Value:
    if isinstance(term, Columns):  # added as it is, which is a product with the identity
        return make("_eye", N=rows, M=columns, k=term.start, dtype="float32")
    weight: Value = term.weight
    all_rows, all_columns = facts.shape(term.weight)
    if term.transposed:
        weight, all_rows, all_columns = make("transpose", weight), all_columns, all_rows
    return _part(_part(weight, 0, term.start, rows, all_rows), 1, term.column, columns, all_columns)


def _bias(facts: Facts, band: _Band) -> Value:
    parts = []
    for term, value in band.terms.items():
        if isinstance(term, Bias):
            shape = facts.shape(term.weight)
            flat = term.weight if len(shape) == 1 else reshape(term.weight, -1)
            parts.append(_scaled(_part(flat, 0, term.start, band.rows, size(shape)), value))
    bias = total(parts) if parts else make("_zeros", shape=(band.rows,), dtype="float32")
    return make("_plus_scalar", bias, scalar=band.terms[None]) if None in band.terms else bias


def _part(value: Value, axis: int, start: int, count: int, extent: int) -> Value:
    return value if count == extent else make("slice_axis", value, axis=axis, begin=start, end=start + count)


def _scaled(value: Value, factor: float) -> Value:
    return value if factor == 1 else make("_mul_scalar", value, scalar=factor)
