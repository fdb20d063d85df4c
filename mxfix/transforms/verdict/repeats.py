"""Structure that repeats outside every recovered loop, such as a decoder that reads no input.

Nothing in the graph says whether it was repeated once for each step, so unrolling could leave it at the old count.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any, Iterator, NamedTuple

from mxfix.graph.model import Entry, Graph
from mxfix.graph.op_info import Action
from mxfix.transforms.loops.description import Fixed, LoopDescription, Place
from mxfix.transforms.loops.series import identity
from mxfix.transforms.loops.sources import FEWEST_STEPS
from mxfix.transforms.verdict.resizing import Resizing

_MOST_ALIKE_IN_A_ROUND = 4


class Repeat(NamedTuple):
    nodes: list[int]
    reason: str  # completes a sentence about the last node


def repeats(resizing: Resizing, from_inputs: set[int]) -> Iterator[Repeat]:
    """`from_inputs` are the nodes that are computed from the batch."""
    loops, graph = resizing.loops, resizing.graph
    outside = [
        index
        for index, node in enumerate(graph.nodes)
        if not node.is_variable and not loops.is_repeated(index) and loops.twins[index] == index
    ]
    yield from _shared_reads(loops, outside, from_inputs, resizing)
    yield from _chains(graph, outside, from_inputs, resizing)
    for index in outside:
        if graph.nodes[index].is_merge:
            yield from _copies(loops, index, from_inputs, resizing)
    yield from _copies(loops, None, from_inputs, resizing)


def _shared_reads(
    loops: LoopDescription, outside: list[int], from_inputs: set[int], resizing: Resizing
) -> Iterator[Repeat]:
    """Operators of one kind that all read the same weight, however it was derived, or the same summary."""
    graph = loops.graph
    readers: dict[Any, list[int]] = defaultdict(list)
    for index in outside:
        for slot, (source, output) in enumerate(graph.nodes[index].inputs):
            readers[loops.twins[source], output, slot, identity(graph.nodes[index])].append(index)
    from_variables = graph.downstream(index for index, node in enumerate(graph.nodes) if node.is_variable)
    for (source, *_), nodes in readers.items():
        if len(nodes) < 2 or source not in from_variables:  # each layer may start from the same zeros
            continue
        is_chain = nodes[-1] in graph.downstream(nodes[:1])
        is_weight = source not in from_inputs
        if len(nodes) < FEWEST_STEPS:
            repeated = is_chain and is_weight and resizing.is_like_a_length(2) and not _also_in_a_loop(loops, source)
        elif is_weight:
            repeated = is_chain or resizing.is_like_a_length(len(nodes))
        elif all(_has_own_weight(graph, index, from_inputs) for index in nodes):
            repeated = len(nodes) in resizing.own_lengths  # queries, keys and values are three at any length
        else:
            repeated = _rounds(nodes) >= FEWEST_STEPS and resizing.is_like_a_length(len(nodes))
        if repeated:
            reason = f"is one of {len(nodes)} that read {graph.nodes[source].name!r} outside any loop over an input"
            yield Repeat(nodes, f"{reason}; that count may come from the length")


def _also_in_a_loop(loops: LoopDescription, index: int) -> bool:
    """A cell may take a step before its loop and one after it."""
    return any(map(loops.is_repeated, loops.graph.readers[index]))


def _has_own_weight(graph: Graph, index: int, from_inputs: set[int]) -> bool:
    return any(
        graph.nodes[source].is_variable and source not in from_inputs and len(graph.readers[source]) == 1
        for source, _ in graph.nodes[index].inputs
    )


def _chains(graph: Graph, outside: list[int], from_inputs: set[int], resizing: Resizing) -> Iterator[Repeat]:
    """One operator applied over and over. A weight in between makes it a stack of layers, or a shared read."""
    paths: dict[int, dict[str, list[int]]] = {}  # for each operator, the most nodes of it on one path to here
    longest: dict[int, list[int]] = {}  # by the first node
    for index in outside:
        node = graph.nodes[index]
        paths[index] = {}
        if any(graph.nodes[source].is_variable and source not in from_inputs for source, _ in node.inputs):
            continue
        for source, _ in node.inputs:
            for op, path in paths.get(source, {}).items():
                paths[index][op] = max(paths[index].get(op, []), path, key=len)
        path = paths[index][node.op] = [*paths[index].get(node.op, []), index]
        longest[path[0]] = max(longest.get(path[0], []), path, key=len)
    for path in longest.values():
        count = _rounds(path)
        # The first round and the last may look a little different.
        near = any(-3 <= count - length <= 1 or count == length // 2 for length in resizing.own_lengths)
        only_moves = graph.nodes[path[0]].action in (Action.RESHAPE, Action.TRANSPOSE)
        if count >= FEWEST_STEPS and (near or count > max(resizing.own_lengths, default=count)) and not only_moves:
            yield Repeat(path, f"is the last of {len(path)} like it in a row; that count may come from the length")


def _rounds(path: list[int]) -> int:
    """How often the path repeats itself. A loop in the program leaves its nodes evenly spaced in the graph."""
    gaps = [later - earlier for earlier, later in zip(path, path[1:])]
    most = 0
    for period in range(1, _MOST_ALIKE_IN_A_ROUND + 1):
        streak = 0
        for gap, before in zip(gaps[period:], gaps):
            streak = streak + 1 if gap == before else 0
            most = max(most, (streak + period + 1) // period)
    return most


def _copies(loops: LoopDescription, merge: int | None, from_inputs: set[int], resizing: Resizing) -> Iterator[Repeat]:
    """Inputs of a merge, or outputs of the graph, that are made alike from the same things."""
    graph = loops.graph
    reads = [read for read in loops.reads(merge) if isinstance(read, (Fixed, Place))]
    entries = [read.entry if isinstance(read, Fixed) else read.series.entry(read.step, read.output) for read in reads]
    groups: dict[Any, list[tuple[int, int]]] = defaultdict(list)
    for index, output in entries if len(entries) > 1 else ():
        groups[graph.nodes[index].op, _roots(loops, (index, output), from_inputs)].append((loops.twins[index], output))
    for group in groups.values():
        count, nodes = len(group), [index for index, _ in group]
        if len(set(group)) == 1:
            repeated = count >= FEWEST_STEPS or resizing.is_near_a_length(count)
        else:
            repeated = count >= FEWEST_STEPS and len(set(nodes)) > 1 and count in resizing.own_lengths
        if repeated:
            what = "is one of" if merge is None else "takes"
            reason = f"{what} {count} values that are made alike; that count may come from the length"
            yield Repeat(nodes if merge is None else [merge], reason)


def _roots(loops: LoopDescription, start: Entry, from_inputs: set[int]) -> frozenset[Entry]:
    """The inputs, the steps of loops and the parts of splits that an edge is computed from."""
    roots, seen, waiting = set(), {start}, [start]
    while waiting:
        entry = waiting.pop()
        node = loops.graph.nodes[entry[0]]
        if loops.is_repeated(entry[0]) or node.is_variable or node.op == "SliceChannel":
            roots.add(entry)
        else:
            fresh = set(node.inputs) - seen
            seen |= fresh
            waiting += fresh
    return frozenset(entry for entry in roots if entry[0] in from_inputs)
