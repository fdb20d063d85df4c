"""Watches the calls through which results leave MXNet. It lies over the patches, and knows nothing of them."""

from __future__ import annotations

import functools
import inspect
import itertools
import numbers
import os
import re
import sys
import sysconfig
import textwrap
import threading
import traceback
from types import FrameType
from typing import Any, Callable, Iterable, Iterator, NamedTuple, Sequence

from mxfix.host import mx, watched
from mxfix.tools.compare.observations import BACKWARD, ERROR, FORWARD, METRIC, RESULT, UPDATE, Array, Observation

_LIBRARIES = ("mxfix", "mxnet", "wrapt", "runpy")
_INSTALLED = ("<", *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))
_LONGEST_MESSAGE = 300
_NATIVE_STACK = re.compile(r"(?m)^\s*(Traceback|File \"|Stack trace|\[bt\]).*")


class RecordedCall(NamedTuple):
    instance: Any
    arguments: Sequence[Any]
    keywords: dict[str, Any]
    result: Any


class Watch(NamedTuple):
    kind: str
    read: Callable[[RecordedCall], watched.Named]
    # Given the modules of the calling frames, innermost first: is this call the program's own?
    is_wanted: Callable[[list[str]], bool] = lambda callers: True


class Recorder:
    def __init__(self, send: Callable[[Observation], None]) -> None:
        self._send = send
        self._thread = threading.local()

    def install(self) -> None:
        for kind in (mx.mod.Module, mx.mod.BucketingModule):
            self._watch(kind, "forward", Watch(FORWARD, lambda call: watched.module_outputs(call.instance)))
            self._watch(kind, "update", Watch(UPDATE, lambda call: watched.module_weights(call.instance)))
        for kind in (mx.mod.BaseModule, mx.mod.Module, mx.mod.BucketingModule, mx.mod.SequentialModule):
            for name in ("predict", "get_outputs", "get_input_grads", "get_params"):
                self._watch(kind, name, Watch(RESULT, functools.partial(_returned, name), _by_the_program_alone))

        outputs = Watch(FORWARD, lambda call: watched.executor_outputs(call.instance), _not_by_mxfix)
        gradients = Watch(BACKWARD, lambda call: watched.executor_gradients(call.instance), _not_through_a_module)
        self._watch(mx.executor.Executor, "forward", outputs)
        self._watch(mx.executor.Executor, "backward", gradients)
        self._watch(mx.optimizer.Updater, "__call__", Watch(UPDATE, _updated_weights, _not_by_mxfix))

        self._watch(mx.gluon.HybridBlock, watched.RUN_HYBRIDIZED, Watch(FORWARD, _block_outputs, _not_by_mxfix))
        if inspect.isfunction(vars(mx.nd.CachedOp).get("__call__")):  # builds with Cython compile the class
            self._watch(mx.nd.CachedOp, "__call__", Watch(FORWARD, _operator_outputs, _not_by_mxfix))
        for name in ("step", "update"):
            self._watch(mx.gluon.Trainer, name, Watch(UPDATE, lambda call: watched.trainer_weights(call.instance)))

        self._watch_metric(mx.metric.EvalMetric)
        mx.metric.EvalMetric.__init_subclass__ = classmethod(lambda kind: self._watch_metric(kind))

    def _watch_metric(self, kind: type[object]) -> None:
        for name in ("get", "get_global"):
            self._watch(kind, name, Watch(METRIC, _metric_values))
        for subclass in kind.__subclasses__():
            self._watch_metric(subclass)

    def _watch(self, kind: type, name: str, watch: Watch) -> None:
        original = vars(kind).get(name)
        if not inspect.isfunction(original):  # inherited, static, or not in this version
            return

        @functools.wraps(original)
        def watcher(instance: Any, *args: Any, **kwargs: Any) -> Any:
            method = original.__get__(instance, type(instance))
            if getattr(self._thread, "busy", False) or not watch.is_wanted(_callers(instance)):
                return method(*args, **kwargs)
            self._thread.busy = watch.kind != RESULT  # the forward passes inside `predict` count too
            try:
                result = method(*args, **kwargs)
                # MXNet computes late, so an operator's error may only arise here, and is raised only once.
                arrays = _copied(watch.read(RecordedCall(instance, args, kwargs, result)))
            except Exception as error:
                self._send(failure(ERROR, error, _place(_stack()))._replace(failed=watch.kind))
                raise
            finally:
                self._thread.busy = False
            if watch.kind in (UPDATE, BACKWARD):
                arrays.sort(key=lambda array: array.name)
            self._send(Observation(watch.kind, _place(_stack()), arrays))
            return result

        setattr(kind, name, watcher)


def failure(kind: str, error: BaseException, place: str = "") -> Observation:
    place = place or _place(reversed(list(traceback.walk_tb(error.__traceback__))))
    # mxfix's own errors stand for those of stock, from which they derive. Any other has to be of the same class.
    classes = type(error).__mro__ if type(error).__module__ == "mxfix" else [type(error)]
    message = textwrap.shorten(_NATIVE_STACK.sub("", str(error)), _LONGEST_MESSAGE, placeholder=" ...")
    return Observation(kind, place, outcomes=[f"raises {each.__name__}" for each in classes], detail=message)


def _stack() -> Iterator[tuple[FrameType, int]]:
    """The frames of the program, innermost first, without ours and those that started it."""
    for frame, line in traceback.walk_stack(sys._getframe()):
        if _module(frame) == "mxfix.tools.launching":
            return
        if _module(frame) != __name__:
            yield frame, line


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _place(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The innermost line of the user's own files; failing that, of an installed program."""
    places = [f"{frame.f_code.co_filename}:{line}" for frame, line in frames if not _is_in(_module(frame), *_LIBRARIES)]
    own = [place for place in places if not place.startswith(_INSTALLED)]
    return os.path.normpath((own or places)[0]) if places else ""


def _callers(instance: object) -> list[str]:
    """A wrapper that mxfix lays over the recorder's only passes the call on, and is no caller."""

    def passes_on(frame: FrameType) -> bool:
        names = frame.f_code.co_varnames
        return _is_in(_module(frame), "mxfix") and bool(names) and frame.f_locals.get(names[0]) is instance

    return [_module(frame) for frame in itertools.dropwhile(passes_on, (frame for frame, _ in _stack()))]


def _is_in(module: str, *packages: str) -> bool:
    return any(module == package or module.startswith(package + ".") for package in packages)


def _not_by_mxfix(callers: list[str]) -> bool:
    """mxfix runs graphs of its own, to check a rewrite before it uses it."""
    return not _is_in(next((each for each in callers if not _is_in(each, "mxnet", "wrapt")), ""), "mxfix")


def _not_through_a_module(callers: list[str]) -> bool:
    """A module's gradients show in its weights."""
    return _not_by_mxfix(callers) and not any(_is_in(each, "mxnet.module") for each in callers[:1])


def _by_the_program_alone(callers: list[str]) -> bool:
    """How often MXNet or mxfix ask for a value, perhaps through the program's subclass, is their own affair."""
    return not any(_is_in(each, "mxnet", "mxfix") for each in callers)


def _returned(method: str, call: RecordedCall) -> watched.Named:
    return _flattened(f"{method}()", call.result)


def _block_outputs(call: RecordedCall) -> watched.Named:
    return _flattened(f"{call.instance.name} output", call.result)


def _operator_outputs(call: RecordedCall) -> watched.Named:
    return _flattened("output", call.result)


def _updated_weights(call: RecordedCall) -> watched.Named:
    given = {**dict(zip(["index", "grad", "weight"], call.arguments)), **call.keywords}
    return _flattened(f"weight {given['index']}", given["weight"])


def _metric_values(call: RecordedCall) -> watched.Named:
    names, values = call.result if isinstance(call.result, tuple) and len(call.result) == 2 else ("value", call.result)
    for name, value in zip(names, values) if isinstance(names, list) else [(names, values)]:
        yield from _flattened(str(name), value)


def _flattened(name: str, value: Any) -> watched.Named:
    if isinstance(value, dict):
        for key in sorted(value, key=str):
            yield from _flattened(f"{name}[{key!r}]", value[key])
    elif isinstance(value, (list, tuple)):
        for position, item in enumerate(value):
            yield from _flattened(f"{name}[{position}]", item)
    else:
        yield name, value


def _copied(named: watched.Named) -> list[Array]:
    import numpy

    arrays = []
    for name, value in named:
        if isinstance(value, mx.nd.NDArray):
            arrays.append(Array(name, value.asnumpy()))
        elif isinstance(value, (numbers.Number, numpy.ndarray)) and numpy.asarray(value).dtype.kind in "biuf":
            arrays.append(Array(name, numpy.array(value)))
    return arrays
