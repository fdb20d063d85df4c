"""Makes a `cond` or `while_loop` write the gradient of a variable that it shares with the rest of the graph.

MXNet writes none for the inputs of a branch that is not taken, or of a loop that runs no step. Where gradients are
summed, it then adds whatever the buffer held before. So the operator is given one more output, a copy of the
variable that nothing reads: the gradient of that output is zero, and reaches the variable on every path.
"""

from __future__ import annotations

from collections import Counter
from typing import Collection

from mxfix.graph.model import numbers
from mxfix.graph.subgraphs import Document, depth_first_variables, operators_with_subgraphs


def write_every_gradient(document: Document, names: Collection[str]) -> bool:
    """Rewrites the document in place, for those of these variables that are shared. Returns whether it did."""
    operators = [(node, graph) for node, graph, _ in operators_with_subgraphs(document)]
    graphs = {id(graph): graph for _, graph in operators}.values()
    shared = {name for graph in graphs for name, count in _readings(graph).items() if count > 1 and name in names}
    changed = False
    for node, graph in operators:
        inputs = [graph["nodes"][index] for index, *_ in node["inputs"]]
        for position, source in enumerate(inputs):
            if node["op"] in _PASS_THROUGH and source["op"] == "null" and source["name"] in shared:
                changed |= _PASS_THROUGH[node["op"]](node, position, source["name"])
    return changed


def _readings(graph: Document) -> Counter[str]:
    sources = (graph["nodes"][index] for node in graph["nodes"] for index, *_ in node["inputs"])
    return Counter(source["name"] for source in sources if source["op"] == "null")


def _through_branches(node: Document, position: int, name: str) -> bool:
    _, *branches = node["subgraphs"]
    for branch, key in zip(branches, ("then_input_locs", "else_input_locs")):
        locs = list(numbers(node["attrs"][key]))
        if position in locs:
            variable = depth_first_variables(branch)[locs.index(position)]
        else:
            variable = _append(branch, {"op": "null", "name": name, "inputs": []})
            branch["arg_nodes"].append(variable)
            node["attrs"][key] = str([*locs, position])  # only the new output reads it, so it is met last
        _return_copy(branch, variable)
    _count_output(node)
    return True


def _through_loop(node: Document, position: int, _name: str) -> bool:
    """The variable becomes a loop variable that never changes."""
    _, body = node["subgraphs"]
    locs, loop_variables = (list(numbers(node["attrs"][key])) for key in ("func_input_locs", "func_var_locs"))
    if position not in locs or locs.index(position) in loop_variables:
        return False
    _return_copy(body, depth_first_variables(body)[locs.index(position)])
    node["attrs"]["func_var_locs"] = str([*loop_variables, locs.index(position)])
    _count_output(node)
    return True


_PASS_THROUGH = {"_cond": _through_branches, "_while_loop": _through_loop}


def _append(graph: Document, node: Document) -> int:
    graph["nodes"].append(node)
    graph.pop("node_row_ptr", None)  # MXNet works it out again
    return len(graph["nodes"]) - 1


def _return_copy(graph: Document, variable: int) -> None:
    name = f"{graph['nodes'][variable]['name']}_passed_through"
    graph["heads"].append([_append(graph, {"op": "_copy", "name": name, "inputs": [[variable, 0, 0]]}), 0, 0])


def _count_output(node: Document) -> None:
    node["attrs"]["num_outputs"] = str(int(node["attrs"]["num_outputs"]) + 1)
