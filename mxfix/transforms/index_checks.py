"""Makes a graph check the lengths and indices that its operators get, whatever computes them.

MXNet reads and writes out of bounds for a length that is out of range, and silently takes the nearest row for such an
id. The checked graph gives those operators a harmless value in its place, and has one more output that reports it.
"""

from __future__ import annotations

import math
from typing import Collection, Mapping, NamedTuple

from mxfix import host
from mxfix.graph.builder import Term, Value, graph_from, make
from mxfix.graph.model import Graph, Operation
from mxfix.graph.op_info import Action, Role, Trait
from mxfix.graph.operators import COND, OPERATORS
from mxfix.subgraphs.control_flow.terms import Body, Flow, read, walk

# `one_hot` defines a row of zeros for any other id.
CHECKED = frozenset(
    op
    for op, info in OPERATORS.items()
    if op != "one_hot" and ({Role.LENGTHS, Role.INDEX} & set(info.inputs) or Trait.READS_REGIONS in info.traits)
)
_OF_SEVERAL_AXES = ("gather_nd", "scatter_nd")
_UNCLIPPED = (*_OF_SEVERAL_AXES, "_contrib_index_copy")
_WIDE = "float64"  # it holds every length and id exactly


class Provenance(NamedTuple):
    """Where the values of an edge come from."""

    inputs: frozenset[str] = frozenset()
    is_as_given: bool = False  # they are values of those inputs, merely moved
    is_learned: bool = False  # a layer has a part in them
    below: float = math.inf  # they are known to be ids below this
    is_a_mask: bool = False  # a comparison has a part in them


class Check(NamedTuple):
    operator: str
    role: Role
    least: int | None  # None if it counts back from the end
    source: Provenance


class CheckedGraph(NamedTuple):
    """The last output of `graph` is one row: the number of a check that failed or 0, the value, and its limit."""

    graph: Graph
    checks: list[Check]  # numbered from 1


def with_index_checks(graph: Graph, vocabularies: Mapping[str, int | None]) -> CheckedGraph | None:
    """None if there is nothing to check. `vocabularies` has each input, with its number of words if that is checked."""
    whole, checker = read(graph), _Checker()
    given = {
        slot: Provenance(frozenset([term.name]), is_as_given=True, below=vocabularies[term.name] or math.inf)
        for term, slot in whole.slots.items()
        if term.name in vocabularies
    }
    reports = checker.reports(whole, given)
    return CheckedGraph(graph_from([*whole.heads, _first(reports)], graph.attrs), checker.checks) if reports else None


class _Checker:
    def __init__(self) -> None:
        self.checks: list[Check] = []

    def reports(self, body: Body, given: Mapping[int, Provenance]) -> list[Value]:
        """Put the checks into a body. `given` describes its variables by slot; the others are weights or states."""
        sources: dict[Term, Provenance] = {}
        for term in walk(body.heads):
            if term.is_variable:
                sources[term] = given.get(body.slots[term], Provenance(is_learned=True))
            else:
                sources[term] = _source_of(term, [sources[value.term] for value in term.inputs])
        found, masked = [], _masked(sources, body.heads)
        for term in sources:
            inputs = [sources[value.term] for value in term.inputs]
            if isinstance(term, Flow):
                found += self._reports_from_inside(term, inputs)
            elif term.has(Trait.READS_REGIONS):
                found.append(self._check_regions(term, inputs[1]))
            elif term.op in CHECKED:
                for slot in term.slots(Role.LENGTHS, Role.INDEX):
                    if _needs_a_check(term, slot, inputs[slot]):
                        found.append(self._check_input(term, slot, inputs[slot], is_masked=term in masked))
        return found

    def _reports_from_inside(self, flow: Flow, inputs: list[Provenance]) -> list[Value]:
        """A branch gives its report as one more output, and a loop carries it as one more state."""
        given = {slot: source for slot, source in enumerate(inputs) if slot not in flow.states}
        # A condition has no output to spare. Its operators are still kept in bounds.
        found = [self.reports(body, given) for body in flow.bodies][-len(flow.computing) :]
        if not any(found):
            return []
        start = make("_zeros", shape=(1, 3), dtype=_WIDE)
        slot = flow.add_input(start) if flow.op == COND else flow.add_state(start)
        for body, reports in zip(flow.computing, found):
            body.heads.append(_first([body.variable(slot), *reports]))
        return flow.outputs[-1:]

    def _check_input(self, term: Term, slot: int, source: Provenance, *, is_masked: bool) -> Value:
        role, given, is_unsafe = term.roles[slot], term.inputs[slot], slot in unsafe_slots(term)
        least = None if term.op == "gather_nd" and host.gathers_from_the_end() else _least(term, role)
        # Padding may be negative where the operator clips it and the graph then masks the result.
        checked = make("relu", given) if is_masked and not is_unsafe else given
        report, harmless = self._check(term, checked, Check(term.name, role, least, source))
        if is_unsafe:
            term.inputs[slot] = harmless
        return report

    def _check_regions(self, term: Term, source: Provenance) -> Value:
        """ROIPooling and ROIAlign take the image -1 for padding."""
        images, corners = (
            make("slice_axis", term.inputs[1], axis=1, begin=at, end=end) for at, end in [(0, 1), (1, 5)]
        )
        least = 0 if "PSROI" in term.op else -1
        report, harmless = self._check(term, images, Check(term.name, Role.INDEX, least, source))
        term.inputs[1] = make("Concat", harmless, corners, dim=1, num_args=2)
        return report

    def _check(self, term: Term, given: Value, check: Check) -> tuple[Value, Value]:
        """The report, and the values with harmless ones in place of those that do not fit."""
        self.checks.append(check)
        wide = make("Cast", given, dtype=_WIDE)
        # Each row of an index of several axes has a limit of its own.
        values = make("Reshape", wide, shape=(0, -1) if term.op in _OF_SEVERAL_AXES else (1, -1))
        most, whole = _most(term, check.role, values), make("fix", values)
        if check.least is None:
            is_above = make("_greater_equal", whole, make("_rminus_scalar", most, scalar=-1))
        else:
            is_above = make("_greater_equal_scalar", whole, scalar=check.least)
        fits = make("elemwise_mul", is_above, make("_lesser_equal", whole, most))
        if check.role is Role.INDEX and check.source.is_as_given and not term.has(Trait.READS_REGIONS):
            fits = make("elemwise_mul", fits, make("_equal", whole, values))
        stand_in = make("ones_like" if check.least == 1 else "zeros_like", given)
        number = make("_mul_scalar", make("_rminus_scalar", fits, scalar=1), scalar=len(self.checks))
        report = _first([make("Reshape", make("stack", number, values, most, axis=2, num_args=3), shape=(-1, 3))])
        return report, make("where", make("reshape_like", fits, wide), given, stand_in)


def _masked(sources: Mapping[Term, Provenance], heads: list[Value]) -> set[Term]:
    """The terms whose result is only ever masked, by a comparison on an input that they read too."""
    masked: set[Term] = set()
    bare = {head.term for head in heads}
    for term in sources:
        read = [value.term for value in term.inputs]
        is_masking = term.op == "where" or term.info.arithmetic == "mul"
        masks = [sources[each] for each in read if is_masking and sources[each].is_a_mask]
        for each in read:
            (masked if any(mask.inputs & sources[each].inputs for mask in masks) else bare).add(each)
    return masked - bare


def _source_of(term: Term, inputs: list[Provenance]) -> Provenance:
    read = [source for source, role in zip(inputs, term.roles) if role is not Role.SHAPE]
    # A detector marks its empty places with -1, and counts on `take` to clip that.
    is_opaque = term.action is Action.UNKNOWN or isinstance(term, Flow) or term.may_vary
    only_moves = term.info.keeps_values and bool(read)
    is_learned = is_opaque or any(each.is_learned for each in read)
    # A constant, such as a start token, may be joined to the values of an input.
    joined = [each for each in read if each.inputs or each.is_learned]
    return Provenance(
        frozenset().union(*(each.inputs for each in read)),
        only_moves and bool(joined) and all(each.is_as_given for each in joined),
        is_learned,
        max(each.below for each in read) if only_moves and term.op != "Cast" else math.inf,
        not is_learned and (term.has(Trait.MAKES_MASKS) or any(each.is_a_mask for each in read)),
    )


def unsafe_slots(node: Operation) -> list[int]:
    """The inputs by which an operator reads or writes unchecked. The other operators clip an index."""
    if node.has(Trait.READS_REGIONS):
        return [1]
    return node.slots(Role.LENGTHS, *([Role.INDEX] if node.op in _UNCLIPPED else []))


def _needs_a_check(term: Term, slot: int, source: Provenance) -> bool:
    """A network may count on clipping for what it computes itself, or where it asks for that by name."""
    if slot in unsafe_slots(term):
        return term.op != "gather_nd" or host.has_control_flow()  # its limits need `shape_array`, from 1.3 too
    is_left_to_it = term.text("mode") in ("clip", "wrap") or (term.op == "pick" and not term.axes())
    is_known_to_fit = source.below <= term.number("input_dim", 0)
    return bool(source.inputs) and not (source.is_learned or is_left_to_it or is_known_to_fit)


def _least(term: Term, role: Role) -> int:
    return int(role is Role.LENGTHS and (term.op == "SequenceLast" or term.action in (Action.SCAN, Action.LOSS)))


def _most(term: Term, role: Role, values: Value) -> Value:
    """The greatest that each of these values may be."""
    zeros, data = make("zeros_like", values), term.inputs[0]
    if term.op == "SequenceMask":  # a greater length masks nothing
        return make("_plus_scalar", zeros, scalar=2**31 - 1)
    if term.action is Action.EMBED:
        return make("_plus_scalar", zeros, scalar=term.number("input_dim", 0) - 1)
    if term.op in _OF_SEVERAL_AXES:
        sizes = _sizes(data) if term.op == "gather_nd" else _constants(term.numbers("shape"))
        # The positions of a column's values, in order, number the rows. MXNet 1.1 has no `slice_like`.
        column = make("Cast", make("slice_axis", zeros, axis=1, begin=0, end=1), dtype="float32")
        extent = make("take", sizes, make("Cast", make("sort", make("argsort", column, axis=0), axis=0), dtype=_WIDE))
    else:
        extent = _extent(data, -1 if term.op == "batch_take" else term.axis if term.info.axes else 0)
    most = make("_minus_scalar", make("Reshape", extent, shape=(-1, 1)), scalar=int(role is Role.INDEX))
    return make("broadcast_add", zeros, most)


def _extent(data: Value, axis: int) -> Value:
    if host.has_control_flow() or data.term.numbers("__shape__"):
        return make("slice_axis", _sizes(data), axis=0, begin=axis, end=axis + 1 or None)
    return make("max", make("sum", make("Cast", make("ones_like", data), dtype=_WIDE), axis=axis))


def _sizes(data: Value) -> Value:
    """A weight states its shape. It may be sparse, and `shape_array` would make it dense."""
    stated = data.term.numbers("__shape__") if data.term.is_variable else ()
    return _constants(stated) if stated and all(stated) else make("Cast", make("shape_array", data), dtype=_WIDE)


def _constants(numbers: Collection[int | None]) -> Value:
    each = [make("_full", shape=(1,), value=number, dtype=_WIDE) for number in numbers]
    return make("Concat", *each, dim=0, num_args=len(each))


def _first(reports: list[Value]) -> Value:
    """The first row among these reports that tells of a failure, or else the very first."""
    rows = make("Concat", *reports, dim=0, num_args=len(reports)) if len(reports) > 1 else reports[0]
    failed = make("sign", make("slice_axis", rows, axis=1, begin=0, end=1))
    return make("take", rows, make("argmax", failed, axis=0))
