"""What is wrong with the weights that a module is given, and the one message that says so."""

from __future__ import annotations

from typing import Collection, Mapping

from mxfix import errors, events
from mxfix.graph import roles
from mxfix.graph.model import Graph, Shape
from mxfix.host import mx
from mxfix.training import matching
from mxfix.training.formats import Params


class Verdict:
    """What stock would make of the given weights. Each kind of problem is a list of names."""

    def __init__(self, needed: Params, given: Params) -> None:
        self.needed, self.given = needed, given
        self.mismatches = [matching.compare(_shapes(ours), _shapes(theirs)) for ours, theirs in zip(needed, given)]
        self.misshapen = [name for each in self.mismatches for name in each.misshapen]
        self.missing = [name for each in self.mismatches for name in each.missing]
        self.surplus = [name for each in self.mismatches for name in each.surplus]
        self.not_arrays = {
            name: type(value).__name__
            for ours, theirs in zip(needed, given)
            for name, value in theirs.items()
            if name in ours and _is_no_array(value)
        }

    def refusal(self, graphs: list[Graph], harmless: Collection[str], *stock: type) -> Exception:
        """`harmless` are names that may be missing. `stock` are the classes that stock raises, besides MXNetError."""
        lines = [f"{name!r} is a {kind}, and has to be an NDArray." for name, kind in self.not_arrays.items()]
        for each in self.mismatches:
            lines += each._replace(missing=[name for name in each.missing if name not in harmless]).lines()
        missing = [name for name in self.missing if name not in harmless]
        states = [name for graph in graphs for name in roles.states(graph) if name in missing]
        remedy = (f"{how_to_declare(states)}\n  " if states else "") + self.how_to_load_the_rest()
        also = (
            *([errors.ShapeError] if self.misshapen else []),
            *([AttributeError] if self.not_arrays else []),
            *stock,
        )
        return refusal("\n".join(["These weights do not fit the graph.", *lines]), remedy, also)

    def how_to_load_the_rest(self) -> str:
        if self.not_arrays:
            return "Convert with mx.nd.array."
        unfit = self.misshapen + self.surplus
        if not unfit:
            return (
                "To load the rest, call init_params() and then set_params(arg_params, aux_params, allow_missing=True)."
            )
        return (
            "To load the rest, as for a new head, call init_params() on the bound module and then:\n"
            f"    rest = [{{k: v for k, v in p.items() if k not in {unfit}}} for p in (arg_params, aux_params)]\n"
            "    module.set_params(*rest, allow_missing=True)"
        )


def _shapes(arrays: Mapping[str, object]) -> dict[str, Shape | None]:
    """MXNet reads an empty shape or a zero as "unknown" in some modes, so those are left for it to judge."""
    shapes = {
        name: getattr(each, "shape", ()) if isinstance(each, mx.nd.NDArray) else () for name, each in arrays.items()
    }
    return {name: shape if shape and all(shape) else None for name, shape in shapes.items()}


def _is_no_array(value: object) -> bool:
    import numpy

    return value is None or isinstance(value, (numpy.ndarray, list, tuple, int, float, str))


def refusal(message: str, remedy: str, also: tuple[type, ...]) -> Exception:
    notice = events.Notice(
        events.REFUSE, "weights", message, f"The module is unchanged. {remedy}", errors.CheckpointError, also
    )
    return events.refusal(notice)


def how_to_declare(states: list[str]) -> str:
    return f"To start a recurrence from zeros, and not from a weight, create the module with state_names={states}."
