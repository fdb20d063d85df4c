"""The steps of the check."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from mxfix.conversion.checking import feeds
from mxfix.conversion.checking.layers import Replay
from mxfix.conversion.checking.outputs import Differences, Reference, check_outputs
from mxfix.conversion.checking.validity import Validity
from mxfix.conversion.source import ExportedGraph
from mxfix.conversion.translation import Translation
from mxfix.transforms.samples import first_to_draw


def check(
    path: str,
    source: ExportedGraph,
    translation: Translation,
    tolerance: float,
    own: Sequence[feeds.InputFeed] = (),
    reference: Reference | None = None,
) -> Differences:
    """Raise an OperatorError unless the file at `path` computes what MXNet does.

    `own` is the user's data. Of a graph that draws random numbers, only the other layers are compared.
    """
    replay, validity = Replay(source, translation, tolerance), Validity(source)
    with np.errstate(all="ignore"):
        for group in [feeds.for_layers(source, validity), *([each] for each in own)]:
            replay.check(group)
        if first_to_draw(source.graph):
            return Differences(0.0, [])
        return check_outputs(path, replay, [*feeds.for_outputs(source, validity), *own], reference)
