"""How the inputs of a control-flow operator reach the variables of its subgraphs, in JSON from any source.

The `*_locs` attributes count a subgraph's variables. MXNet counts them depth first; other tools count them in
the order of `arg_nodes`.
"""

from __future__ import annotations

import re
from typing import Dict, Iterator, List, Tuple

from mxfix.graph.model import Document, dump_json, numbers, parse_json
from mxfix.graph.operators import COND, COND_LOCS, FOREACH_LOCS, WHILE

DEPTH_FIRST, ARG_NODES = "depth_first", "arg_nodes"
OTHER_READING = "__mxfix_other_reading__"
DEEPEST = 32
# Each level of these escapes the text of the next once more, doubling its quotes.
DEEPEST_CACHED = 6

Locs = Dict[str, List[int]]
Links = List[Tuple[int, str]]  # an input of the operator, and the variable that it feeds

INPUT_LOCS = {WHILE: ("cond_input_locs", "func_input_locs"), COND: COND_LOCS}


class Malformed(Exception):
    pass


def operators_with_subgraphs(document: Document) -> Iterator[tuple[Document, Document, int]]:
    """Each such node, the graph that holds it, and its depth; outer ones first."""
    waiting = [(document, 1)]
    while waiting:
        graph, depth = waiting.pop()
        for node in graph["nodes"]:
            if node.get("subgraphs"):
                if depth > DEEPEST:
                    raise Malformed(f"its subgraphs are nested more than {DEEPEST} deep")
                yield node, graph, depth
                waiting += [(subgraph, depth + 1) for subgraph in node["subgraphs"]]


def depth_first_variables(graph: Document) -> list[int]:
    nodes = graph["nodes"]
    found, seen = [], set()
    stack = [entry[0] for entry in reversed(graph["heads"])]
    while stack:
        index = stack.pop()
        if not 0 <= index < len(nodes):
            raise Malformed(f"it refers to node {index} of {len(nodes)}")
        if index not in seen:
            seen.add(index)
            node = nodes[index]
            if node["op"] == "null":
                found.append(index)
            stack += reversed([*(entry[0] for entry in node["inputs"]), *node.get("control_deps", ())])
    return found


def choose_readings(document: Document, choice: str | None) -> list[str]:
    """Rewrites loops and branches in place as MXNet has to read them, and returns the names of those changed."""
    depth_first_variables(document)
    return [
        node["name"]
        for node, graph, _ in operators_with_subgraphs(document)
        if (node["op"] == "_foreach" or node["op"] in INPUT_LOCS) and _choose_reading(node, graph, choice)
    ]


def restore_partitions(document: Document) -> list[str]:
    """The same for partitions that were made by operator name."""
    changed = []
    for node, _, depth in reversed(list(operators_with_subgraphs(document))):
        # Loading restores the subgraph, but builds the operator only from this attribute.
        if node["op"] == "_CachedOp" and "subgraph" not in node.get("attrs", ()):
            if depth > DEEPEST_CACHED:
                raise Malformed(f"its partitions are nested more than {DEEPEST_CACHED} deep")
            node.setdefault("attrs", {})["subgraph"] = dump_json(node["subgraphs"][0])
            changed.append(node["name"])
    return changed


def settled(text: str, other: bool) -> Document:
    """The document with every undecided operator read in MXNet's way, or in the other."""
    document = parse_json(text)
    for node, _, _ in operators_with_subgraphs(document):
        reading = node.get("attrs", {}).pop(OTHER_READING, None)
        if reading and other:
            node["attrs"].update(pair.split("=") for pair in reading.split(";"))
    return document


def undecided(document: Document) -> list[str]:
    return [node["name"] for node, _, _ in operators_with_subgraphs(document) if OTHER_READING in node.get("attrs", ())]


def bearers_of(attribute: str, document: Document) -> list[str]:
    """The names of the outermost graph's variables that have this attribute."""
    return [node["name"] for node in document["nodes"] if node["op"] == "null" and attribute in node.get("attrs", ())]


def _choose_reading(node: Document, graph: Document, choice: str | None) -> bool:
    attrs = node["attrs"] if "attrs" in node else node["attr"]
    earlier = attrs.pop(OTHER_READING, None) if choice else None
    if earlier and choice == ARG_NODES:
        attrs.update(pair.split("=") for pair in earlier.split(";"))
    orders = [depth_first_variables(subgraph) for subgraph in node["subgraphs"]]
    names = FOREACH_LOCS if node["op"] == "_foreach" else INPUT_LOCS[node["op"]]
    names += ("func_var_locs",) if node["op"] == "_while_loop" else ()
    locs = {name: [-1 if loc is None else loc for loc in numbers(attrs[name])] for name in names}
    _check(node, orders, locs)
    declared = [subgraph["arg_nodes"] for subgraph in node["subgraphs"]]
    if choice == DEPTH_FIRST or any(sorted(one) != sorted(other) for one, other in zip(orders, declared)):
        return bool(earlier)
    other = _counted_depth_first(node["op"], locs, orders, declared)
    if other == locs:
        return bool(earlier)
    choice = choice or _by_names(node, graph, _links(node, orders, locs), _links(node, orders, other))
    written = {name: str(values) for name, values in other.items()}
    if choice == ARG_NODES:
        attrs.update(written)
    elif choice is None:
        attrs[OTHER_READING] = ";".join(f"{name}={values}" for name, values in written.items())
    return choice != DEPTH_FIRST


def _check(node: Document, orders: list[list[int]], locs: Locs) -> None:
    """MXNet indexes with these unchecked."""
    count = len(node["inputs"])
    if node["op"] == "_foreach":
        positions = sorted(loc for name in FOREACH_LOCS for loc in locs[name])
        valid = len(orders) == 1 and positions == list(range(count)) and count == len(orders[0])
    else:
        lists = [locs[name] for name in INPUT_LOCS[node["op"]]]
        valid = [len(each) for each in lists] == [len(order) for order in orders]
        valid = valid and all(0 <= loc < count for each in lists for loc in each)
        valid = valid and all(0 <= loc < len(orders[1]) for loc in locs.get("func_var_locs", ()))
    if not valid:
        used = " and ".join(str(len(order)) for order in orders)
        raise Malformed(
            f"operator {node['name']} has {count} inputs and its subgraphs use {used}, which {locs} do not match"
        )


def _counted_depth_first(op: str, locs: Locs, orders: list[list[int]], declared: list[list[int]]) -> Locs:
    """What the attributes would have to be, if they now count in `arg_nodes` order."""
    moves = []
    for order, listed in zip(orders, declared):
        position = {index: at for at, index in enumerate(order)}
        moves.append([position[index] for index in listed])
    if op == "_foreach":
        return {name: [moves[0][loc] for loc in locs[name]] for name in FOREACH_LOCS}
    other = {name: [loc for _, loc in sorted(zip(move, locs[name]))] for name, move in zip(INPUT_LOCS[op], moves)}
    if op == "_while_loop":
        other["func_var_locs"] = [moves[1][loc] for loc in locs["func_var_locs"]]
    return other


def _links(node: Document, orders: list[list[int]], locs: Locs) -> Links:
    inner = [
        [subgraph["nodes"][index]["name"] for index in order] for subgraph, order in zip(node["subgraphs"], orders)
    ]
    if node["op"] == "_foreach":
        positions = [loc for name in FOREACH_LOCS for loc in locs[name]]
        return [(outer, inner[0][loc]) for outer, loc in enumerate(positions)]
    return [link for name, names in zip(INPUT_LOCS[node["op"]], inner) for link in zip(locs[name], names)]


def _by_names(node: Document, graph: Document, depth_first: Links, declared: Links) -> str | None:
    """The one reading that feeds no variable from another input than the one that it is named after."""
    outer = [graph["nodes"][entry[0]]["name"] for entry in node["inputs"]]
    known = set(outer)

    def agrees(links: Links, rival: Links) -> bool:
        disputed = [(outer[position], _namesakes(name, known)) for position, name in set(links) - set(rival)]
        return all(name in namesakes for name, namesakes in disputed if namesakes)

    verdicts = {DEPTH_FIRST: agrees(depth_first, declared), ARG_NODES: agrees(declared, depth_first)}
    possible = [reading for reading, verdict in verdicts.items() if verdict]
    return possible[0] if len(possible) == 1 else None


def _namesakes(inner: str, outer: set[str]) -> set[str]:
    """The longest outer names that are whole words of the inner one: "rows" for "rows-0", "rows0" or "body_rows"."""
    if inner in outer:
        return {inner}
    words = list(re.finditer(r"[^\W\d_]+|\d+", inner))[:16]
    starts, stops = {0, *(word.start() for word in words)}, {len(inner), *(word.end() for word in words)}
    found = {inner[start:stop] for start in starts for stop in stops} & outer
    return {name for name in found if len(name) == max(map(len, found))}
