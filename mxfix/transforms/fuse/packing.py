"""The RNN operator for a cell, with the cell's own weights joined in the graph.

The operator takes one vector: the weights of the inputs, those of the state, and then two biases, each with its
gates one below the other. Gradients flow back through the joining to the user's variables.

Parts are joined with three axes. With one, Concat is slow; with two, MKLDNN's leaks memory in each backward pass.
"""

from __future__ import annotations

from typing import Iterator, NamedTuple, Sequence

from mxfix.graph.builder import Edge, Term, make
from mxfix.graph.model import Entry, size
from mxfix.transforms.fuse.algebra import Bias, Columns, Product
from mxfix.transforms.fuse.building import concat, move_axis, reshape, total
from mxfix.transforms.fuse.cells import Sum
from mxfix.transforms.fuse.chains import Chain
from mxfix.transforms.fuse.loop_graph import LoopGraph, shared_prefix
from mxfix.transforms.fuse.support import FusionUse


class _Band(NamedTuple):
    """Gates that lie one below the other in the user's weights too, and so are cut out together."""

    terms: Sum  # of the first of them
    rows: int


class Packer:
    def __init__(self, facts: LoopGraph, use: FusionUse) -> None:
        self.facts, self.use = facts, use
        self._copies: dict[Entry, Edge] = {}

    def operator(self, chain: Chain, inputs: Sequence[Edge], states: Sequence[Edge | None]) -> Term:
        """`inputs` are sequences with time first. A state of None is zeros, of whatever batch size."""
        cell = chain.cell
        data = concat(list(map(self._flattened, inputs, chain.inputs)), axis=2)
        zeros = _zeros(1, 0, cell.width)
        initial = [zeros if each is None else make("expand_dims", each, axis=0) for each in states]
        attrs = {"mode": cell.mode, "state_size": str(cell.width), "num_layers": "1", "state_outputs": "False"}
        return make("RNN", data, self._packed(chain), *initial, name=self._name(chain), **attrs).term

    def _flattened(self, sequence: Edge, step: Entry) -> Edge:
        """The reshape also shields the operator from gradients to add to, and from MKLDNN's own layouts."""
        is_plain = isinstance(sequence[0], Term) and sequence[0].op in ("RNN", "SwapAxis")
        is_ready = is_plain and not self.use.gradients and len(self.facts.shape(step)) == 2
        return sequence if is_ready else reshape(sequence, 0, 0, -1)

    def _name(self, chain: Chain) -> str:
        """What the names of the weights start with, such as "encoder_l0"."""
        names = [self.facts.graph.nodes[index].name for index in self.facts.variables_behind(chain.weights)]
        return shared_prefix(names) or chain.cell.mode

    def _packed(self, chain: Chain) -> Edge:
        cell = chain.cell
        of_inputs, of_state = [gate.of_inputs for gate in cell.gates], [gate.of_state for gate in cell.gates]
        matrices = [
            concat([self._matrix(of_inputs, source, cell.width) for source in chain.inputs], axis=2),
            self._matrix(of_state, cell.state, cell.width),
        ]
        biases = [self._bias(band) for sums in (of_inputs, of_state) for band in _bands(sums, None, cell.width)]
        return reshape(concat([reshape(each, -1, 1, cell.width) for each in [*matrices, *biases]], axis=0), -1)

    def _matrix(self, sums: list[Sum], source: Entry, width: int) -> Edge:
        columns = size(self.facts.shape(source)[1:])
        bands = []
        for band in _bands(sums, source, width):
            blocks = [
                _scaled(self._block(term, band.rows, columns), value)
                for term, value in band.terms.items()
                if isinstance(term, (Columns, Product))
            ]
            bands.append(total(blocks) if blocks else _zeros(band.rows, columns))
        return concat([reshape(band, 0, 1, -1) for band in bands], axis=0)

    def _block(self, term: Columns | Product, rows: int, columns: int) -> Edge:
        if isinstance(term, Columns):  # added as it is, which is a product with the identity
            return make("_eye", N=rows, M=columns, k=term.start, dtype="float32")
        weight = self._read(term.weight)
        all_rows, all_columns = self.facts.shape(term.weight)
        if term.transposed:
            weight, all_rows, all_columns = move_axis(weight, 0, 1), all_columns, all_rows
        return _part(_part(weight, 0, term.start, rows, all_rows), 1, term.column, columns, all_columns)

    def _bias(self, band: _Band) -> Edge:
        parts = []
        for term, value in band.terms.items():
            if isinstance(term, Bias):
                weight, shape = self._read(term.weight), self.facts.shape(term.weight)
                flat = weight if len(shape) == 1 else reshape(weight, -1)
                parts.append(_scaled(_part(flat, 0, term.start, band.rows, size(shape)), value))
        bias = total(parts) if parts else _zeros(band.rows)
        return make("_plus_scalar", bias, scalar=band.terms[None]) if None in band.terms else bias

    def _read(self, weight: Entry) -> Edge:
        """Through one copy: up to MXNet 1.6, grad_req="add" goes wrong for a variable with five to seven readers."""
        return self._copies.setdefault(weight, make("_copy", weight))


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


def _zeros(*shape: int) -> Edge:
    return make("_zeros", shape=shape, dtype="float32")


def _part(value: Edge, axis: int, start: int, count: int, extent: int) -> Edge:
    return value if count == extent else make("slice_axis", value, axis=axis, begin=start, end=start + count)


def _scaled(value: Edge, factor: float) -> Edge:
    return value if factor == 1 else make("_mul_scalar", value, scalar=factor)
