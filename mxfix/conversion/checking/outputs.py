"""Checks the file as a whole, against the user's own network."""

from __future__ import annotations

from typing import Callable, List, NamedTuple, Optional, Sequence

import numpy as np

from mxfix.conversion.checking.closeness import Expectation, OutputPair, compared
from mxfix.conversion.checking.feeds import InputFeed
from mxfix.conversion.checking.layers import FLOOR, Replay, Replayed
from mxfix.conversion.checking.runtime import Session
from mxfix.conversion.errors import UncheckedError
from mxfix.conversion.running import compiled
from mxfix.graph.errors import OperatorError
from mxfix.graph.inference import native_reason
from mxfix.host import mx
from mxfix.host.types import Arrays
from mxfix.progress import with_progress

# The outputs of the network from which the exported graph was made, or None if it has none for these inputs.
Reference = Callable[[Arrays], Optional[List[np.ndarray]]]


class Differences(NamedTuple):
    largest: float
    sensitive: list[str]  # the outputs that differ beyond the tolerance, by rounding that is magnified or by ties


def check_outputs(path: str, replay: Replay, feeds: Sequence[InputFeed], reference: Reference | None) -> Differences:
    """Raise an OperatorError if an output differs by more than rounding explains."""
    source, differences = replay.source, []
    sensitive: set[str] = set()
    answers = _answers(replay, feeds, reference)
    session = Session(path, "the model")
    for feed, expected in with_progress(answers, "runs in ONNX Runtime"):
        actual = session.run(source.as_the_file_takes(feed.arrays), feed)
        # An output is held to its own scale, however small.
        floors = [FLOOR * min(1, np.abs(each[np.isfinite(each)]).max(initial=0)) for each in expected]
        comparisons = dict(zip(source.outputs, compared(actual, expected, replay.tolerance, floors)))
        differing = {name: each for name, each in comparisons.items() if not each.agrees}
        if differing:
            [replayed] = replay.check([feed])
            if replayed is None:
                continue
            _check_that_rounding_explains(differing, replay, feed, replayed)
        differences += [each.difference for each in comparisons.values()]
        sensitive.update(differing)
    if not differences:
        raise OperatorError(reason="On each input a layer gives NaN, which the two sides pass on differently.")
    return Differences(max(differences), sorted(sensitive))


def _answers(
    replay: Replay, feeds: Sequence[InputFeed], reference: Reference | None
) -> list[tuple[InputFeed, list[np.ndarray]]]:
    """Each feed with MXNet's outputs, but for the drawn ones that the network cannot take."""
    source, answers, failure = replay.source, [], "No drawn input gives lengths, indices and divisors that are valid."
    exported = compiled(source.symbol, source.weights)
    for feed in with_progress(feeds, "runs in MXNet"):
        try:
            as_trained = reference and reference(feed.arrays)
            answers.append(
                (feed, as_trained or exported({**source.zeros_for(source.zeros, feed.shapes), **feed.arrays}))
            )
        except mx.base.MXNetError as error:
            failure = f"MXNet fails on {feed}: {native_reason(error)}"
            if not feed.spread:
                raise OperatorError(reason=failure) from error
    if not answers:
        raise UncheckedError(reason=failure, remedy="Give data that the network takes with --check-on.")
    for at, name in enumerate(source.outputs):
        if not any(np.isfinite(outputs[at]).any() for _, outputs in answers if at < len(outputs)):
            remedy = "Look for NaN in the weights, or give data that the network takes with --check-on."
            raise UncheckedError(reason=f"Output {name!r} holds no finite number in MXNet.", remedy=remedy)
    return answers


def _check_that_rounding_explains(
    differing: dict[str, OutputPair], replay: Replay, feed: InputFeed, replayed: Replayed
) -> None:
    """A network may magnify rounding without limit, as a detector does among near ties.

    Behind equal values that were sorted otherwise, MXNet is no measure. The file is then held to its own layers.
    """
    disturbed = replay.disturbed_outputs(feed)
    for name, pair in differing.items():
        at = replay.source.outputs.index(name)
        start = replayed.outputs[at]
        held = OutputPair(pair.actual, Expectation(start, replay.tolerance, FLOOR)) if replayed.has_ties else pair
        if not (held.agrees or held.is_explained_by(start, [outputs[at] for outputs in disturbed])):
            summary = f"Output {name!r} differs from MXNet's, on {feed}, though each layer agrees by itself."
            raise OperatorError(reason=f"{summary}\n{held.expectation.describe(held.actual)}")
