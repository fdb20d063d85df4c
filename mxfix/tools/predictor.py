"""The public face of serving."""

from __future__ import annotations

import os
from typing import Any, Collection, Hashable, Iterable, Mapping, Sequence

import numpy as np

from mxfix.errors import CheckpointError, MxfixError
from mxfix.host.types import Context
from mxfix.tools import onnx
from mxfix.tools.serving import saved_model
from mxfix.tools.serving.assembly import knowing
from mxfix.tools.serving.each import run_each
from mxfix.tools.serving.loading import network_of
from mxfix.tools.serving.network import Network
from mxfix.tools.serving.runner import Runner
from mxfix.tools.serving.saved_model import GraphOrFile, LoadOptions, SavedModel, Shelved
from mxfix.tools.serving.stepping import Stepper
from mxfix.tools.serving.turns import Turns

_PICKLE_VERSION = 1


class Predictor:
    """A trained network that is called on arrays, at any batch size and length.

    `symbol` is a graph or the path of its file, or a dict of those by bucket key. `params` is a dict of weights by
    name, the pair that `get_params` returns, or the path of their file. `outputs` names the layers to return.
    `trained_on` gives the input shapes of the training, as in `{"data": (32, 35)}`. `length_free` names operators
    whose constants you know to be free of the length.
    """

    __module__ = "mxfix"  # where a pickle finds it, wherever this file moves

    def __init__(
        self,
        symbol: GraphOrFile | Mapping[Hashable, GraphOrFile],
        params: Any,
        outputs: str | Sequence[str] | None = None,
        trained_on: Any = None,
        context: Context | None = None,
        *,
        length_free: Collection[str] = (),
    ) -> None:
        self._serve(saved_model.of_arguments(symbol, params), LoadOptions.of(outputs, trained_on, context, length_free))

    @classmethod
    def load(
        cls,
        prefix: str | os.PathLike[str],
        epoch: int,
        outputs: str | Sequence[str] | None = None,
        trained_on: Any = None,
        context: Context | None = None,
        *,
        length_free: Collection[str] = (),
    ) -> Predictor:
        """From the checkpoint of a Module or a BucketingModule, or from a Gluon export."""
        self = cls.__new__(cls)
        self._serve(saved_model.of_checkpoint(prefix, epoch), LoadOptions.of(outputs, trained_on, context, length_free))
        return self

    def _serve(self, saved: SavedModel, options: LoadOptions) -> None:
        self._turns, self._options = Turns(has_numpy_shapes=saved.has_numpy_shapes), options
        self._runner = self._turns.take(lambda: Runner(network_of(saved, options)))
        self._network, self._stepper = self._runner.network, Stepper(self._runner)
        self._saved = Shelved(saved, self._network.weights)

    def __getstate__(self) -> dict[str, Any]:
        """A copy is loaded anew, from plain data."""
        saved = self._turns.take(self._saved.as_plain_data)
        return {"version": _PICKLE_VERSION, "saved": saved, **self._options._asdict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != _PICKLE_VERSION:
            raise CheckpointError(f"This Predictor was pickled in format {state['version']}, by a later mxfix.")
        self._serve(saved_model.of_plain_data(state["saved"]), LoadOptions._make(map(state.get, LoadOptions._fields)))

    def __call__(*arrays: Any, **named: Any) -> np.ndarray | list[np.ndarray]:
        """The output for these inputs, or a list if the network has several. A state that is not passed is zero."""
        self: Predictor = arrays[0]  # so that an input may be called "self"
        request = self._network.interface.read(arrays[1:], named)
        return self._shown(self._turns.take(self._runner.answer, request))

    def step(*arguments: Any, **named: Any) -> tuple[np.ndarray | list[np.ndarray], dict[str, np.ndarray]]:
        """Run one more piece of a sequence: `outputs, states = predictor.step(states, array)`. None begins.

        The states are arrays with the rows on axis 0. Inputs go as in a call, and those that are read once may be left
        out after the first piece. `continued="name"` says which of several sequences goes on.
        """
        self: Predictor = arguments[0]
        if len(arguments) < 2 and ("states" not in named or "states" in self._network.dtypes):
            raise TypeError("step takes the states first, or None to begin.")
        states, *arrays = arguments[1:] or [named.pop("states")]
        is_an_input = "continued" in self._network.dtypes and not isinstance(named.get("continued"), str)
        continued = () if is_an_input else _names(named.pop("continued", None))
        outputs, states = self._turns.take(self._stepper.step, states, arrays, named, continued)
        return self._shown(outputs), states

    def each(self, sequences: Iterable[Any]) -> list[Any]:
        """One result for each sequence, in their order. Those of equal length run together; none is padded.

        A sequence has no batch axis. Give a dict by name for each if the network has several inputs.
        """
        return [self._shown(result) for result in run_each(self._runner, sequences, self._turns)]

    def to_onnx(
        self,
        path: str | os.PathLike[str],
        *,
        states: bool = False,
        continued: str | Collection[str] | None = None,
        fixed_length: bool = False,
        tolerance: float = onnx.TOLERANCE,
        check_on: Mapping[str, Any] | None = None,
        **shapes: Sequence[int],
    ) -> float:
        """Write an ONNX file, checked in ONNX Runtime, and return the largest difference from MXNet.

        `shapes` are those of the inputs in training. `check_on` adds your own data to the check, by input name.
        """
        options = onnx.ExportOptions(states, fixed_length, tolerance, _names(continued), check_on)
        return self._turns.take(lambda: onnx.export(self._trained_on(shapes), path, shapes, options)).difference

    def _trained_on(self, shapes: Mapping[str, Sequence[int]]) -> Network:
        """A weight that is given a shape becomes an input, for which the network has to be loaded anew."""
        if self._network.weights.keys().isdisjoint(shapes):
            return knowing(self._network, shapes)
        trained_on = {**self._options.trained_on, **LoadOptions.of(trained_on=shapes).trained_on}
        saved = saved_model.of_plain_data(self._saved.as_plain_data())
        return network_of(saved, self._options._replace(trained_on=trained_on))

    def _shown(self, outputs: list[np.ndarray]) -> np.ndarray | list[np.ndarray]:
        return outputs[0] if len(outputs) == len(self._network.outputs) == 1 else outputs

    def __repr__(self) -> str:
        network = self._network
        states = f", states={_short(list(network.states))}" if network.states else ""
        length = self._turns.take(_lengths, network)
        return f"<Predictor inputs={network.inputs}{states}, outputs={_short(network.outputs)}, length: {length}>"


def _names(names: str | Collection[str] | None) -> tuple[str, ...]:
    if not isinstance(names, (str, Collection, type(None))):
        raise TypeError(f"`continued` takes the name of an input, or several, not {names!r}.")
    return (names,) if isinstance(names, str) else tuple(names or ())


def _lengths(network: Network) -> str:
    """Whether the length is free, in words."""
    example = network.example and network.with_states(network.example)
    if not example:
        return "to be seen at the first request" if network.longest.sources else "any that the graph accepts"
    free = network.free(example)
    if network.is_proven_free(free) or (free.analysis and len(network.graphs) > 1):
        return "free"
    try:
        longer = network.analysis_for(
            network.layout.longer(example, max(network.longest.lengths, default=network.layout.length(example) or 1))
        )
    except MxfixError as error:
        reason = str(error).splitlines()[1].strip()
        saved = f" at {network.saved_lengths()}" if network.longest.sources else ""
        return f"fixed{saved} ({free.reason or reason})"
    if free.analysis is longer:
        return "free"
    return f"unrolled again for each ({free.reason or 'It has its length written in.'})"


def _short(names: list[str]) -> str:
    return str(names) if len(names) <= 8 else f"[{names[0]!r}, ..., {names[-1]!r}]"
