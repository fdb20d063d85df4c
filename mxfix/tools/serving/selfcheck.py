"""Runs a graph whose loops were written as `foreach` against the cells that they came from."""

from __future__ import annotations

from typing import Mapping

import numpy as np

from mxfix.graph.errors import OperatorError
from mxfix.graph.inference import native_reason
from mxfix.host import mx
from mxfix.host.types import Context, NDArray
from mxfix.tools.serving.interface import Interface
from mxfix.tools.serving.program import CompiledGraph
from mxfix.transforms.free_length import Freed
from mxfix.transforms.samples import Spread, agree, first_to_draw, sample


def check_against_cells(freed: Freed, weights: Mapping[str, NDArray], interface: Interface, context: Context) -> None:
    """Raise an OperatorError unless both give the same results."""
    cells, shapes = freed.cells
    edges, random = cells.internals().shapes(shapes), np.random.RandomState(0)
    if first_to_draw(cells.graph):  # no two calls agree, and a trial would move the user's random stream
        return
    programs = [CompiledGraph(each, weights, context, packs=False) for each in (cells, freed.analysis)]
    for spread in (Spread.UNIT, Spread.SIGNED):
        names = cells.names.intersection(shapes)
        arrays = {
            name: sample(cells.graph, edges, name, interface.dtypes[name], random, spread) for name in sorted(names)
        }
        try:
            is_the_same = agree(*(program(arrays) for program in programs))
        except mx.base.MXNetError as error:
            raise OperatorError(reason=f"Its loops failed on a trial as `foreach`: {native_reason(error)}") from None
        if not is_the_same:
            raise OperatorError(reason="Its loops gave other results on a trial as `foreach`.")
