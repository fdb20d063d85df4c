"""A verdict in words."""

from __future__ import annotations

import os
from collections import Counter
from typing import Any, NamedTuple

from mxfix.events import Event
from mxfix.settings import GROUPS
from mxfix.tools.compare.observations import (
    BACKWARD,
    END,
    ERROR,
    FINISHES,
    FORWARD,
    METRIC,
    OUT_OF_STEPS,
    RESULT,
    UPDATE,
    Array,
    Observation,
)
from mxfix.tools.compare.verdict import Departure, Different, Identical, NotRepeatable, Run

_MOST_FILES_SHOWN = 3


class Gap(NamedTuple):
    """How far apart two arrays of one shape are."""

    largest: float
    scale: float  # stock's largest value
    unequal: int
    on_stock: Any  # the two values that are furthest apart
    patched: Any


def counted(counts: Counter[str]) -> str:
    kinds = [FORWARD, UPDATE, METRIC, *(kind for kind in (BACKWARD, RESULT, ERROR) if counts[kind])]
    plural = {kind: kind + ("es" if kind.endswith("s") else "s") for kind in kinds}
    return ", ".join(f"{counts[kind]} {kind if counts[kind] == 1 else plural[kind]}" for kind in kinds)


def identical(verdict: Identical) -> str:
    run = verdict.stock
    outcome = run.latest.outcomes[0]
    endings = {FINISHES: "", OUT_OF_STEPS: " That is the limit of --steps."}
    unwatched = " Its child processes were not watched." if run.latest.has_children else ""
    ending = endings.get(outcome, f" Each run then {_deed(run.latest)}")
    opening = "Identical, but for corrected metrics" if verdict.patched.corrected else "Identical"
    return "\n  ".join([f"{opening}: {counted(run.counts)}.{unwatched}{ending}", *_corrections(verdict.patched)])


def _corrections(run: Run) -> list[str]:
    first = run.first_correction
    if first is None:
        return []
    return [
        f"Stock counts padded rows twice, and mxfix left them out of {run.corrected} of the metrics.",
        f"The first is {first.name!r} at {_short(first.place)}: "
        f"{first.on_stock:.6g} on stock, {first.patched:.6g} under mxfix.",
    ]


def nothing_compared(run: Run) -> str:
    return (
        f"Nothing to compare: the program {_deed(run.latest)}\n"
        "  Until then its main process ran no module, executor or hybridized block."
    )


def not_repeatable(verdict: NotRepeatable, written: list[str]) -> str:
    lines = [
        f"The program is not repeatable: two runs on stock differ at {_moment(verdict.departure)}.",
        f"The second {_deed(verdict.departure.observation)}",
        "Look for the clock, a generator without a seed, threads, or a file that an earlier run left behind.",
    ]
    if written:
        more = f" and {len(written) - _MOST_FILES_SHOWN} more" if len(written) > _MOST_FILES_SHOWN else ""
        lines.append(f"Written meanwhile: {', '.join(written[:_MOST_FILES_SHOWN])}{more}.")
    return "\n  ".join(lines)


def different(verdict: Different) -> str:
    on_stock, patched = verdict.on_stock, verdict.departure.observation
    lines = [f"Different at {_moment(verdict.departure, on_stock)}."]
    if on_stock.kind == patched.kind and not patched.outcomes:
        lines += _unequal_arrays(on_stock, patched)
    else:
        lines += [f"On stock the program {_deed(on_stock)}", f"Under mxfix it {_deed(patched)}"]
    lines += [*_explanation(verdict), *_corrections(verdict.patched)]
    if verdict.whole_runs:
        lines += _at_the_end(*verdict.whole_runs)
    return "\n  ".join(lines)


def _moment(departure: Departure, on_stock: Observation | None = None) -> str:
    """Named after the side that computed something, if only one did."""
    observation = departure.observation
    number = departure.counts[observation.kind]
    if on_stock and observation.outcomes and not on_stock.outcomes:
        observation, number = on_stock, departure.counts[on_stock.kind] + 1
    place = observation.place or (on_stock.place if on_stock else "")
    moment = "the end" if observation.kind == END else f"{observation.kind} {number}"
    return f"{moment}, {_short(place)}" if place else moment


def _deed(observation: Observation) -> str:
    """The rest of a sentence about the program."""
    place = f" at {_short(observation.place)}" if observation.place else ""
    if observation.outcomes:
        return observation.outcomes[0] + place + (f": {observation.detail}" if observation.detail else ".")
    shown = ", ".join(_titled(array) for array in observation.arrays[:1])
    more = f" and {len(observation.arrays) - 1} more" if len(observation.arrays) > 1 else ""
    return f"computes {shown or 'nothing'}{more} in its {observation.kind}{place}."


def _short(place: str) -> str:
    here = os.path.join(os.getcwd(), "")
    return place[len(here) :] if place.startswith(here) else place


def _titled(array: Array) -> str:
    return f"{array.name!r} of shape {array.values.shape}" if array.values.shape else repr(array.name)


def _unequal_arrays(on_stock: Observation, patched: Observation) -> list[str]:
    if on_stock.kind != FORWARD:
        for side, one, other in (("on stock", on_stock, patched), ("under mxfix", patched, on_stock)):
            names = {array.name for array in other.arrays}
            alone = [array for array in one.arrays if array.name not in names]
            if alone:
                return [f"{_titled(alone[0])} is there only {side}."]
    if len(on_stock.arrays) != len(patched.arrays):
        return [f"There are {len(on_stock.arrays)} arrays on stock, and {len(patched.arrays)} under mxfix."]
    found = [line for line in map(_unequal, on_stock.arrays, patched.arrays) if line]
    others = [f"{len(found) - 1} more of its {len(on_stock.arrays)} arrays differ."] if len(found) > 1 else []
    return [*found[:1], *others] or ["The same arrays come in another order."]


def _unequal(on_stock: Array, patched: Array) -> str | None:
    one, other = on_stock.values, patched.values
    if (one.shape, one.dtype) != (other.shape, other.dtype):
        return f"{on_stock.name!r} is {one.dtype} {one.shape} on stock, and {other.dtype} {other.shape} under mxfix."
    if one.tobytes() == other.tobytes():
        return None
    gap = _gap(one, other)
    extent = f"in {gap.unequal} of {one.size} values, by up to" if one.shape else "by"
    worst = f"{gap.on_stock!s} on stock, {gap.patched!s} under mxfix"
    return f"{_titled(on_stock)} differs {extent} {gap.largest:.3g}: {worst}."


def _gap(on_stock: Any, patched: Any) -> Gap:
    import numpy

    one, other = on_stock.reshape(-1), patched.reshape(-1)
    bits = f"u{one.itemsize}"
    unequal = one.view(bits) != other.view(bits)
    with numpy.errstate(invalid="ignore"):
        distances = numpy.where(unequal, numpy.abs(one.astype(float) - other), -1)
    worst = distances.argmax()  # a NaN wins, as it should
    return Gap(max(distances[worst], 0), numpy.abs(one.astype(float)).max(), unequal.sum(), one[worst], other[worst])


def _explanation(verdict: Different) -> list[str]:
    now = verdict.departure.observation.events
    lines = [line for event in now for line in _event("mxfix did this", event)]
    if verdict.group:
        lines.append(f"It comes with the group `{verdict.group}`: {GROUPS[verdict.group]}.")
        lines.append("docs/differences.md lists what that group is meant to change. Anything else is mxfix's fault.")
    earlier = [event for event in verdict.departure.events if event not in now]
    return lines + [line for event in earlier for line in _event("Earlier", event)]


def _event(title: str, event: Event) -> list[str]:
    head = f"{title}: {event.outcome}, {event.cause}, at {_short(event.filename)}:{event.lineno}."
    return [head, *(f"  {line.strip()}" for line in event.message.splitlines())]


def _at_the_end(stock: Run, fused: Run) -> list[str]:
    """How far rounding has carried the two runs apart."""
    lines = [
        "Fused loops round differently and draw other dropout masks. Compare without --fuse to see any other cause."
    ]
    if stock.counts != fused.counts or stock.latest.outcomes[0] not in fused.latest.outcomes:
        return [
            *lines,
            f"After {counted(stock.counts)}, stock {_deed(stock.latest)}",
            f"After {counted(fused.counts)}, mxfix {_deed(fused.latest)}",
        ]
    lines.append(f"After {counted(stock.counts)}:")
    for kind, title in {FORWARD: "outputs", UPDATE: "weights", METRIC: "metrics"}.items():
        if kind in stock.last_of_kind:
            lines.append(f"  The last {title} {_furthest(stock.last_of_kind[kind], fused.last_of_kind[kind])}.")
    return lines


def _furthest(on_stock: Observation, fused: Observation) -> str:
    if [array.values.shape for array in on_stock.arrays] != [array.values.shape for array in fused.arrays]:
        return "have other shapes"
    pairs = [(one, other) for one, other in zip(on_stock.arrays, fused.arrays) if _unequal(one, other)]
    if not pairs:
        return "are identical"
    gaps = {one.name: _gap(one.values, other.values.astype(one.values.dtype)) for one, other in pairs}
    name = max(gaps, key=lambda name: (gaps[name].largest != gaps[name].largest, gaps[name].largest))  # NaN first
    return f"differ by up to {gaps[name].largest:.3g}, in {name!r}, whose values reach {gaps[name].scale:.3g}"
