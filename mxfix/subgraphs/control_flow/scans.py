"""From 1.5, a `foreach` cannot run a body that holds a `cond` or `while_loop`. So a `while_loop` stands in."""

from __future__ import annotations

from mxfix.graph.builder import Term, Value
from mxfix.graph.operators import FOREACH, WHILE, info_of
from mxfix.subgraphs.control_flow.terms import Body, Flow, rewrite, walk_all
from mxfix.subgraphs.control_flow.wrapping import has_open_shapes


def with_open_shapes(graph: Body) -> list[Flow]:
    scans = [term for term in walk_all(graph.heads) if isinstance(term, Flow) and term.op == FOREACH]
    return [scan for scan in scans if any(map(has_open_shapes, walk_all(scan.bodies[0].heads)))]


def count_steps(scan: Flow, steps: int) -> None:
    """Turn the loop into one that counts its steps, and looks up the rows for each."""
    (body,), scanned, condition = scan.bodies, scan.scanned, Body()
    scan.op, scan.info, scan.scanned, scan.bodies = WHILE, info_of(WHILE), 0, [condition, body]
    scan.attrs = {key: value for key, value in scan.attrs.items() if key.startswith("__")}
    scan.attrs["max_iterations"] = str(steps)
    slot = scan.add_state(Value(Term("_zeros", f"{scan.name}_step", shape=(1,))))
    step = body.variable(slot)

    def row(term: Term) -> list[Value] | None:
        if body.slots.get(term, scanned) >= scanned:
            return None
        return [Value(term).then("take", step.then("BlockGrad")).then("sum", axis=0)]

    rewrite(body, row)
    body.heads.append(step.then("_plus_scalar", scalar=1))
    condition.heads = [condition.variable(slot).then("_lesser_scalar", scalar=steps)]
