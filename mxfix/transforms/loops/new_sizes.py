"""Works out the new lengths, and the sizes that follow them. Nothing is vetted here.

Loops and reshapes are settled in the graph's order, each by measuring the part that leads up to it.
"""

from __future__ import annotations

from typing import Iterator

from mxfix.graph import roles
from mxfix.graph.errors import InferenceError, OperatorError
from mxfix.graph.model import Entry, Shapes, size
from mxfix.graph.numbers import values, with_value
from mxfix.graph.op_info import Action
from mxfix.graph.sizes import Factor, loses_values, regrouped, spelled_out
from mxfix.transforms.loops.description import stepping
from mxfix.transforms.loops.emitter import Emitter, Rewrites
from mxfix.transforms.loops.measurement import Measurement, Problem
from mxfix.transforms.loops.sources import Source
from mxfix.transforms.verdict.resizing import SizeChange
from mxfix.transforms.verdict.stated_sizes import size_attribute

_MOST_TRIALS = 24


class NewSizes:
    """`forced` holds sizes that are taken to be the length from the start."""

    def __init__(self, problem: Problem, old: Shapes, forced: Rewrites) -> None:
        self.problem, self.old, self.forced = problem, old, forced
        self.lengths: dict[Source, int] = {}
        self.reshapes: Rewrites = {}
        self._unmeasured: list[Source] = []
        graph = problem.loops.graph
        given = [(old.get((at, 0), ()), problem.inputs[graph.nodes[at].name]) for at in graph.variables(problem.inputs)]
        self._given = {each for was, now in given for each in map(Factor, was, now) if each.varies}

    def rewrites(self) -> Rewrites:
        return {**self.problem.evidence.rewrites(self.lengths), **self.forced, **self.reshapes}

    def changes(self) -> set[Factor]:
        return self._given | {Factor(source.length, length) for source, length in self.lengths.items()}

    def measure(self, entries: list[Entry] | None) -> Measurement:
        return Measurement(
            self.problem, self.old, Emitter(self.problem.loops, dict(self.lengths), self.rewrites()), entries
        )

    def complete(self) -> Measurement | None:
        """None if the old graph stays as it is."""
        loops = self.problem.loops
        waiting = list(loops.sources)
        for position, reshape in sorted(self._reshapes_with_sizes()):
            while waiting and waiting[0].index <= position:
                self._measure_length(waiting.pop(0))
            self._follow_reshape(reshape)
        for source in waiting:
            self._measure_length(source)
        for source in self._unmeasured:
            self._follow_partner(source)
        for source in self._unmeasured:
            self._follow_namesake(source)
        if not (self.lengths or self.rewrites()) and (loops.sources or self.problem.runs(self.problem.inputs)):
            return None
        return self.measure(None)

    def _reshapes_with_sizes(self) -> Iterator[tuple[int, int]]:
        """Each with the position in the graph at which all that it depends on is known."""
        loops = self.problem.loops
        cut_last = {series: loop.sources[-1].index for loop in loops.loops for series in loop.body}
        for index, node in enumerate(loops.graph.nodes):
            if node.op == "Reshape" and (index, 0) in self.old and node.inputs[0] in self.old:
                place = loops.place((index, 0))
                if place is None:
                    yield index, index
                elif index == min(place.series.members.values()) and (place.is_first or place.is_last):
                    yield max(index, cut_last[place.series]), index

    def _measure_length(self, source: Source) -> None:
        measured = self.measure([source.sequence])
        shape = measured.new[measured.heads[0]]
        if shape is None or source.sequence not in self.old:
            self._unmeasured.append(source)
            self._follow_partner(source)
            return
        extent, old_extent = shape[source.axis], self.old[source.sequence][source.axis]
        if extent == old_extent:
            return
        name = source.node.name
        if not source.is_split and old_extent != source.length:
            raise OperatorError(name, f"is one of the slices that read {source.length} steps of {old_extent}")
        length, spare = divmod(extent * source.length, old_extent)
        if spare:
            raise OperatorError(name, f"takes {old_extent // source.length} values for each step, of {extent}")
        if length > self.problem.limit:
            setting = "mxfix.configure(max_unroll_steps=...)"
            raise OperatorError(name, f"would need {length} steps; the limit is {self.problem.limit}, set by {setting}")
        self.lengths[source] = length

    def _follow_partner(self, source: Source) -> None:
        """Labels whose shape was not given grow with the loop whose steps they are paired with."""
        for series in self.problem.loops.series:
            paired = {series.source, *(wire.series.source for wire in stepping(series))}
            for partner in paired & self.lengths.keys() if source in paired else ():
                self.lengths.setdefault(source, source.length + self.lengths[partner] - partner.length)

    def _follow_namesake(self, source: Source) -> None:
        """Labels may be cut into steps and joined again on their own. The loss then holds them to a loop's length."""
        loops = self.problem.loops
        if any(source in loop.sources and set(loop.sources) - set(self._unmeasured) for loop in loops.loops):
            return
        alike = [other for other in loops.sources if other not in self._unmeasured and other.length == source.length]
        lengths = {self.lengths.get(other, other.length) for other in alike}
        if lengths <= {source.length} and all(abs(other.length - source.length) > 1 for other in self.lengths):
            return
        names = {loops.graph.nodes[index].name for index in roles.carried(loops.graph, [source.sequence])}
        if len(lengths) != 1 or not names or not names <= set(roles.labels(loops.graph)):
            raise OperatorError(
                source.node.name, "cuts a sequence whose shape was not given", "Give every input a shape."
            )
        if lengths != {source.length}:
            self.lengths[source] = lengths.pop()

    def _follow_reshape(self, index: int) -> None:
        node = self.problem.loops.graph.nodes[index]
        text = node.attrs.get("shape", "")
        if not any(value > 1 and value % each.old == 0 for value in values(text) for each in self._suspected()):
            return
        measured = self.measure([node.inputs[0]])
        shape = measured.new[measured.heads[0]]
        resizing = measured.resizing(SizeChange(frozenset()))
        resizing.new.update({node.inputs[0]: shape} if shape else {})
        dims = resizing.dims(node.inputs[0])
        wanted = regrouped(dims, self.old[index, 0], self._lengths_after(index)) if dims else None
        if wanted is None:
            return
        stated = spelled_out(node, len(wanted))
        vouched = {node.op, node.name} & set(self.problem.vouched)
        if vouched and -1 in values(text) and size(wanted) % size(self.old[index, 0][axis] for axis in stated) == 0:
            return  # the user's word holds where it can
        for axis, position in stated.items():
            text = with_value(text, position, wanted[axis])
        if text != node.attrs["shape"]:
            self.reshapes[index] = {"shape": text}

    def _lengths_after(self, index: int) -> list[int]:
        """The old lengths of the loops that read this node's output."""
        loops = self.problem.loops
        later = loops.graph.downstream([index])
        return [loop.sources[0].length for loop in loops.loops if any(each.index in later for each in loop.sources)]

    def loses_values(self, measured: Measurement) -> bool:
        """From 1.5, inference lets a reshape that was forced to the new length read a tensor of the old one."""
        nodes = self.problem.loops.graph.nodes
        forced = (each for each in measured.witnesses if each.old in self.forced and each.inputs)
        return any(loses_values(nodes[each.old], measured.input(each), measured.output(each).new) for each in forced)

    def _suspected(self) -> set[Factor]:
        return self.changes() | {Factor(source.length, 0) for source in self.problem.loops.sources}

    def alternatives(self, objection: InferenceError) -> Iterator[Rewrites]:
        """Each way to let one more size follow the length, among those that the objecting operator depends on."""
        loops = self.problem.loops
        seen = set()
        for index in sorted(loops.graph.upstream([objection.node])):
            node, place = loops.graph.nodes[index], loops.place((index, 0))
            attribute = "shape" if node.op == "Reshape" else size_attribute(node)
            if node.action is Action.SLICE and not any(node.numbers("begin")):
                attribute = "end"
            if not attribute or node.name in self.problem.vouched or (place and place.series.is_source):
                continue
            key = place.series if place else loops.twins[index]
            if key in seen:
                continue
            seen.add(key)
            text = self.rewrites().get(index, node.attrs).get(attribute, "")
            for position, value in enumerate(values(text)):
                was = values(node.attrs[attribute])[position]
                for new in {each.new for each in self.changes() if each.old == value == was > 1}:
                    copies = [at for at, twin in enumerate(loops.twins) if twin == key] or [index]
                    yield {**self.forced, **{at: {attribute: with_value(text, position, new)} for at in copies}}


def find_new_sizes(problem: Problem, old: Shapes) -> tuple[NewSizes, Measurement | None]:
    """Where shapes clash, and changing exactly one size from the old length to the new mends that, it is changed.

    So a table of positions that is cut to the length and added to the words follows the length.
    """
    sizes = NewSizes(problem, old, {})
    try:
        return sizes, sizes.complete()
    except InferenceError as first:
        objection, trials = first, 0
        while objection.node >= 0:
            further: list[tuple[NewSizes, Measurement | InferenceError | None]] = []
            for forced in sizes.alternatives(objection):
                trials += 1
                if trials > _MOST_TRIALS:
                    raise
                trial = NewSizes(problem, old, forced)
                try:
                    measured = trial.complete()
                    if measured is None or not trial.loses_values(measured):
                        further.append((trial, measured))
                except InferenceError as later:
                    if later.node > objection.node:
                        further.append((trial, later))
            if len(further) != 1:
                break
            sizes, outcome = further[0]
            if not isinstance(outcome, InferenceError):
                return sizes, outcome
            objection = outcome
        raise objection from None
