"""What is wrong with the weights that a module is given, and the one message that says so."""

from __future__ import annotations

from typing import Collection, Mapping

from mxfix import errors, events
from mxfix.checkpoint import matching, packing
from mxfix.checkpoint.formats import Params
from mxfix.graph import roles
from mxfix.graph.model import Graph, Shape
from mxfix.host import mx


class WeightErrors:
    """What stock would make of the given weights. Each kind of problem is a list of names."""

    def __init__(self, needed: Params, given: Params, before_repacking: Params | None = None) -> None:
        self.needed, self.given, self.as_written = needed, given, before_repacking or given
        self.mismatches = [matching.compare(shapes_of(ours), shapes_of(theirs)) for ours, theirs in zip(needed, given)]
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
        remedy = (f"{how_to_declare(states)}\n  " if states else "") + self.how_to_load_the_rest(graphs)
        also = (
            *([errors.ShapeError] if self.misshapen else []),
            *([AttributeError] if self.not_arrays else []),
            *stock,
        )
        return refusal("\n".join(["These weights do not fit the graph.", *lines]), remedy, also)

    def how_to_load_the_rest(self, graphs: list[Graph]) -> str:
        if self.not_arrays:
            return "Convert with mx.nd.array."
        # The call has to name the weights as the program has them.
        pieces = {
            name: names for graph in graphs for name, names in packing.sources(graph, self.as_written.arguments).items()
        }
        unfit = [piece for name in self.misshapen for piece in pieces.get(name, [name])] + self.surplus
        if not unfit:
            return (
                "To load the rest, call init_params() and then set_params(arg_params, aux_params, allow_missing=True)."
            )
        return f"To load the rest, as for a new head, call init_params() on the bound module and then:\n{_rest(unfit)}"


def _rest(unfit: list[str]) -> str:
    return (
        f"    rest = [{{k: v for k, v in p.items() if k not in {unfit}}} for p in (arg_params, aux_params or {{}})]\n"
        "    module.set_params(*rest, allow_missing=True)"
    )


def refusal_of_checkpoint(mismatches: list[matching.Mismatch]) -> Exception:
    """A module from `load` cannot be bound with such weights, so it cannot be given others either."""
    lines = [line for each in mismatches for line in each.lines()]
    misshapen = [name for each in mismatches for name in each.misshapen]
    remedy = (
        "To fine-tune, as with a new head, read arg_params and aux_params with mx.model.load_checkpoint,"
        " make the module without `load`, call bind and init_params() on it, and then:\n"
        + _rest(misshapen + [name for each in mismatches for name in each.surplus])
    )
    also = (errors.ShapeError, ValueError, AssertionError) if misshapen else (ValueError,)
    return refusal("\n".join(["The weights of this checkpoint do not fit its graph.", *lines]), remedy, also)


def shapes_of(arrays: Mapping[str, object]) -> dict[str, Shape | None]:
    """MXNet reads an empty shape or a zero as "unknown" in some modes, so those are left for it to judge."""
    shapes = {
        name: getattr(each, "shape", ()) if isinstance(each, mx.nd.NDArray) else () for name, each in arrays.items()
    }
    return {name: shape if shape and all(shape) else None for name, shape in shapes.items()}


def _is_no_array(value: object) -> bool:
    import numpy

    # Stock calls one of these two methods, so anything that has them may work. NumPy's `astype` leads nowhere.
    is_numpys = isinstance(value, (numpy.ndarray, numpy.generic))
    return not hasattr(value, "copyto") and (is_numpys or not hasattr(value, "astype"))


def refusal(message: str, remedy: str, also: tuple[type, ...]) -> Exception:
    notice = events.Notice(
        events.REFUSE, "weights", message, f"The module is unchanged. {remedy}", errors.CheckpointError, also
    )
    return events.refusal(notice)


def how_to_declare(states: list[str]) -> str:
    return f"To start a recurrence from zeros, and not from a weight, create the module with state_names={states}."
