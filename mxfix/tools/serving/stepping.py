"""Runs one more piece of a sequence. All that is remembered lies in the states, which the caller holds."""

from __future__ import annotations

import zlib
from typing import Any, Collection, Hashable, Mapping, Sequence

import numpy as np

from mxfix.errors import MxfixError
from mxfix.graph.analysis import Analysis
from mxfix.graph.builder import unused_name
from mxfix.graph.errors import OperatorError
from mxfix.graph.model import InputShapes
from mxfix.graph.sizes import InputAxis, resized
from mxfix.graph.symbols import symbol_of
from mxfix.host.types import Arrays
from mxfix.recent import Recent
from mxfix.tools.serving.continued import AmbiguousError
from mxfix.tools.serving.interface import as_array, listed, refusal
from mxfix.tools.serving.runner import MOST_SHAPES, Runner
from mxfix.tools.serving.streams import Stream, prove, stream_of
from mxfix.transforms.pieces.continuing import piece_graphs

_PASS_THE_STATES = "Pass the states that the last piece gave, or None to begin."
_MOST_STREAMS = 8


class Stepper:
    """Finds and proves each way to continue a network when it is first used. Not safe for threads by itself."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._network = runner, runner.network
        self._found: Recent[_Continuation] = Recent(_MOST_STREAMS)

    def step(
        self,
        states: Mapping[str, Any] | None,
        arrays: Sequence[Any],
        named: Mapping[str, Any],
        continued: Collection[str],
    ) -> tuple[list[np.ndarray], Arrays]:
        interface = self._network.interface
        if states is None:
            request = interface.read(arrays, named)
            return self._continuation(_shapes(request), continued).begin(request)
        if not isinstance(states, Mapping):
            raise TypeError(f"Expected the states first, not {type(states).__name__}. {_PASS_THE_STATES}")
        known = [each for each in self._found.values() if each.names == states.keys() and each.continues(continued)]
        # The states may come from another process.
        found = (
            known[-1]
            if known
            else self._continuation(self._network.example or _shapes(interface.read(arrays, named)), continued)
        )
        return found.go_on(states, interface.read(arrays, named, needed=found.needed))

    def _continuation(self, shapes: InputShapes, continued: Collection[str]) -> _Continuation:
        key = self._network.layout.ranks(shapes), frozenset(continued)
        try:
            return self._found.get(key) or self._found.add(key, _Continuation(self._runner, shapes, continued))
        except OperatorError as error:
            example = self._network.example
            if not example or key[0] != self._network.layout.ranks(example):
                self._runner.prepare(shapes)  # a bad request has a better message of its own
            is_open = isinstance(error, AmbiguousError)
            remedy = (
                "Say which, as in step(states, ..., continued=name)." if is_open else "Call it on the whole sequence."
            )
            raise refusal(f"This network cannot run piece by piece.\n{error}", remedy, MxfixError) from None


class _Continuation:
    def __init__(self, runner: Runner, shapes: InputShapes, continued: Collection[str]) -> None:
        self._runner, network = runner, runner.network
        self._stream: Stream = stream_of(network, shapes, continued)
        self._graphs = graphs = piece_graphs(self._stream.causality, self._stream.batch)
        self._first, self._later = (
            runner.compiled(Analysis(symbol_of(each)), packs=True, listed=self._stream.free.listed)
            for each in (graphs.first, graphs.later)
        )
        self._slots, self._outputs = [*graphs.carried, *graphs.kept], len(self._stream.causality.graph.heads)
        self._rows = {axis.name: axis.number for axis in self._stream.batch}
        self._sequences = [axis.name for axis in self._stream.causality.continued]
        self.needed = [name for name in network.inputs if name in self._later.analysis.names or name in self._sequences]
        names = [slot.name for slot in self._slots]
        watched = [name for name in graphs.sources if name in network.inputs]
        self._checksums = {name: unused_name(f"{name}_checksum", names) for name in watched}
        self.names = {*names, *self._checksums.values()}
        self._dtypes: dict[str, np.dtype] = {}
        self._accepted: Recent[bool] = Recent(MOST_SHAPES)
        self._ranks: dict[str, int] = {}
        self._in_a_step = self._axes_in_a_step()
        prove(self._stream, network, self._trial)

    def _axes_in_a_step(self) -> list[InputAxis]:
        """A loop over the pixels of an image grows with its width too, but only whole rows make a piece."""
        causality, saved = self._stream.causality, self._runner.network.longest
        firsts = {axis.name: saved.cuts_after(axis.name)[:1] for axis in causality.continued}
        found = [
            InputAxis(name, at) for name in firsts for cut in firsts[name] for at in cut.axes_of(name, causality.shapes)
        ]
        return [axis for axis in found if axis not in causality.continued and axis not in self._stream.batch]

    def _check_whole_steps(self, shapes: InputShapes) -> None:
        own = self._stream.causality.shapes
        for axis in self._in_a_step:
            if axis.size_in(shapes) != axis.size_in(own):
                sizes = f"{axis.size_in(own)} on axis {axis.number}, not {axis.size_in(shapes)}"
                message = f"A piece of {axis.name!r} has the size {sizes}."
                raise refusal(message, "Cut it along its first axis of time.")

    def continues(self, names: Collection[str]) -> bool:
        return set(names) <= set(self._sequences)

    def _trial(self, states: Arrays | None, arrays: Arrays) -> tuple[list[np.ndarray], Arrays] | None:
        program = self._first if states is None else self._later
        given = {**arrays, **self._as_variables(states or {})}
        if program.objection(_shapes(given)):
            return None
        results = program(given)
        states = {**(states or {}), **self._as_states(results)}
        self._dtypes = {name: array.dtype for name, array in states.items()}
        self._ranks = {name: array.ndim for name, array in states.items()}
        return results[: self._outputs], states

    def _as_states(self, results: list[np.ndarray]) -> Arrays:
        pairs = zip(self._slots, results[self._outputs :])
        return {slot.name: np.ascontiguousarray(array.swapaxes(0, slot.rows)) for slot, array in pairs}

    def _as_variables(self, states: Arrays) -> Arrays:
        return {slot.variable: states[slot.name].swapaxes(0, slot.rows) for slot in self._slots if slot.name in states}

    def _checksum(self, name: str, array: np.ndarray) -> np.ndarray:
        """One for each row, or for all. It has 24 bits, so that it outlasts a conversion of the states to float32."""
        rows = array.swapaxes(0, self._rows[name]) if array.ndim > self._rows.get(name, array.ndim) else [array]
        return np.array([zlib.crc32(row.tobytes()) % 2**24 for row in rows], "float32")

    def _count_rows(self, shapes: InputShapes) -> int:
        return shapes[self._sequences[0]][self._rows[self._sequences[0]]]

    def begin(self, request: Arrays) -> tuple[list[np.ndarray], Arrays]:
        if self._runner.prepare(_shapes(request)).program.analysis is not self._stream.free.analysis:
            raise refusal(f"This network cannot begin with {listed(_shapes(request))}.", "Pass a longer first piece.")
        self._check_whole_steps(_shapes(request))
        results = self._runner.run(request, self._first)
        checksums = {key: self._checksum(name, request[name]) for name, key in self._checksums.items()}
        states, rows = {**self._as_states(results), **checksums}, self._count_rows(_shapes(request))
        # One image may have been broadcast to all rows.
        states = {name: state.repeat(rows, axis=0) if len(state) == 1 else state for name, state in states.items()}
        return self._first.unstacked(results[: self._outputs]), states

    def go_on(self, given: Mapping[str, Any], request: Arrays) -> tuple[list[np.ndarray], Arrays]:
        if given.keys() != self.names:
            raise refusal(f"This network has the states {sorted(self.names)}; it got {list(given)}.", _PASS_THE_STATES)
        states = {
            name: as_array(name, value, self._dtypes.get(name, np.dtype("float32"))) for name, value in given.items()
        }
        piece = {name: request[name] for name in self.needed}
        key: Hashable = (*_shapes(piece).items(), *_shapes(states).items())
        if key not in self._accepted:
            self._check(piece, states)
            self._accepted.add(key, True)
        for name in self._checksums.keys() & request.keys():
            now, before = self._checksum(name, request[name]), states[self._checksums[name]]
            if len(now) not in (1, len(before)) or (now != before).any():
                message = f"Input {name!r} was read with the first piece, and is not the same now."
                raise refusal(message, "Leave it out, or begin again with None for the states.", MxfixError)
        results = self._later.answer({**piece, **self._as_variables(states)})
        return self._later.unstacked(results[: self._outputs]), {**states, **self._as_states(results)}

    def _check(self, piece: Arrays, states: Arrays) -> None:
        """The graph has to take these shapes, and the network has to be right for their rows and widths."""
        own, shapes = self._stream.causality.shapes, _shapes(piece)
        cannot = f"This network cannot go on with {listed(shapes)}."
        if any(len(shape) != len(own[name]) for name, shape in shapes.items()):
            raise refusal(cannot, f"It takes, for instance, {listed({name: own[name] for name in shapes})}.")
        self._check_whole_steps(shapes)
        rows = self._count_rows(shapes)
        for name, state in states.items():
            if state.shape[:1] != (rows,) or state.ndim != self._ranks.get(name, 1):
                raise refusal(
                    f"{cannot}\nThe state {name!r} has the shape {state.shape}, for {rows} rows.", _PASS_THE_STATES
                )
        reason = self._later.objection({**shapes, **_shapes(self._as_variables(states))})
        if reason:
            raise refusal(f"{cannot}\n{reason}", _PASS_THE_STATES)
        lengths = {axis: axis.size_in(own) for axis in self._stream.causality.continued}
        self._runner.prepare(resized({**own, **shapes}, {**dict.fromkeys(self._stream.batch, rows), **lengths}))


def _shapes(arrays: Arrays) -> InputShapes:
    return {name: array.shape for name, array in arrays.items()}
