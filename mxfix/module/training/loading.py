"""Checks new weights before any is written, and puts them in the graph's packing where stock would reject them."""

from __future__ import annotations

from typing import Any, Callable, Collection, Mapping, NamedTuple

from mxfix import errors, events
from mxfix.checkpoint import matching, packing
from mxfix.checkpoint.formats import Params
from mxfix.graph import roles
from mxfix.graph.model import Shape
from mxfix.graph.symbols import graph_of
from mxfix.graph.weight_shapes import needed_shapes
from mxfix.host.modules import ModuleParts
from mxfix.host.types import Module, NDArray, Symbol
from mxfix.module.training.weight_errors import WeightErrors, how_to_declare, refusal, refusal_of_checkpoint, shapes_of
from mxfix.settings import settings
from mxfix.subgraphs.control_flow.stand_ins import flat_symbol

Initializer = Callable[[str, NDArray], None]


def arranged(symbol: Symbol, given: Params, shapes: Mapping[str, Shape] | None = None) -> Params:
    """The same weights in this graph's packing, sorted into arguments and auxiliary states as the graph has them."""
    arguments, auxiliary = set(symbol.list_arguments()), set(symbol.list_auxiliary_states())
    preferred = {name: array for name, array in given.auxiliary.items() if name in auxiliary}
    result = Params({}, {})
    for name, array in packing.repack(
        graph_of(symbol), {**given.auxiliary, **given.arguments, **preferred}, shapes
    ).items():
        is_auxiliary = name in auxiliary or (name not in arguments and name not in given.arguments)
        (result.auxiliary if is_auxiliary else result.arguments)[name] = array
    return result


class WeightRequest(NamedTuple):
    """New weights as a program hands them over. Either dict may be None, or any other container."""

    arg_params: Any
    aux_params: Any
    allow_missing: bool
    allow_extra: bool
    initializer: Initializer | None = None

    def can_be_read(self) -> bool:
        """Reading a container of the program's own may load a file, or count."""
        methods = "__contains__", "__getitem__", "__iter__"
        return all(
            each is None or (isinstance(each, dict) and all(_is_builtin(type(each), name) for name in methods))
            for each in (self.arg_params, self.aux_params)
        )

    def params(self) -> Params:
        return Params(self.arg_params or {}, self.aux_params or {})

    def runs_initializer(self) -> bool:
        leaves_some = self.allow_missing or self.arg_params is None or self.aux_params is None
        return self.initializer is not None and leaves_some


def _is_builtin(kind: type, method: str) -> bool:
    return hasattr(getattr(kind, method), "__objclass__")


def _in_packing_of(modules: list[Module], given: Params, needed: Params) -> Params:
    shapes = {name: array.shape for name, array in needed.arguments.items()}
    for module in modules:
        given = arranged(ModuleParts(module).symbol, given, shapes)
    return given


def _note_repacking() -> None:
    events.fixed("weights repacked", "Weights were put in the packing that the graph reads.")


def for_init(modules: list[Module], request: WeightRequest, labels_of: Callable[[Module], list[str]]) -> WeightRequest:
    """The request that `init_params` can carry out whole on these modules, or a refusal.

    Stock fills the host's copy name by name, and ignores other names. The labels of a module may be missing.
    """
    held = [ModuleParts(module) for module in modules]
    if not request.allow_extra:
        for module in modules:
            _check_that_it_holds_the_family(module)
    if not request.can_be_read():
        events.stood_aside("checking weights", "they are in a container of the program's own")
        return request
    # A dict that is None leaves all its weights to the initializer.
    skips = [each is None and request.initializer is not None for each in (request.arg_params, request.aux_params)]
    needed = Params(
        {} if skips[0] else {name: array for each in held for name, array in each.arg_params.items()},
        {} if skips[1] else {name: array for each in held for name, array in each.aux_params.items()},
    )
    given = request.params()
    verdict = WeightErrors(needed, given)
    if verdict.misshapen and request.arg_params is not None:
        # A label that was saved as a weight has the batch size of that run.
        saved_labels = {name for module in modules for name in labels_of(module)}.intersection(verdict.misshapen)
        request = request._replace(arg_params={k: v for k, v in given.arguments.items() if k not in saved_labels})
        given = request.params()
        verdict = WeightErrors(needed, given)
    harmless: Collection[str] = verdict.missing if request.allow_missing else ()
    if verdict.missing and verdict.surplus and request.allow_missing:
        request = _with_repacked(request, modules, verdict)
    elif verdict.missing and not request.allow_missing:
        harmless = {name for module in modules for name in labels_of(module)}
        if verdict.surplus and not set(verdict.missing) <= harmless:
            given = _in_packing_of(modules, given, needed)
            verdict = WeightErrors(needed, given, request.params())
            arg_params, aux_params = (None if skip else each for skip, each in zip(skips, given))
            request = request._replace(arg_params=arg_params, aux_params=aux_params)
            if set(verdict.missing) <= harmless and not verdict.misshapen:
                _note_repacking()
    if verdict.misshapen or verdict.not_arrays or not set(verdict.missing) <= set(harmless):
        stock = [TypeError] if request.arg_params is None or request.aux_params is None else []
        raise verdict.refusal([graph_of(each.symbol) for each in held], harmless, *stock)
    return request


def _check_that_it_holds_the_family(module: Module) -> None:
    """Stock writes the whole host's copy to the devices, and that is shared with modules that may have more."""
    parts = ModuleParts(module)
    executor = parts.group.execs[0]
    others = sorted({*parts.arg_params, *parts.aux_params} - {*executor.arg_dict, *executor.aux_dict})
    if others:
        message = f"This module shares its weights with one that also has {others}."
        raise refusal(message, "Set the weights through that one, or pass allow_extra=True.", (ValueError,))


def for_partial_set(module: Module, request: WeightRequest) -> WeightRequest:
    """The same for `set_params` with `allow_missing`, which writes straight to any array of the executors."""
    if not request.can_be_read() or request.arg_params is None:
        events.stood_aside("checking weights", "they are in a container of the program's own")
        return request
    parts = ModuleParts(module)
    executor = parts.group.execs[0]
    needed, given = Params(executor.arg_dict, executor.aux_dict), request.params()
    verdict = WeightErrors(needed, given)
    if verdict.surplus and request.allow_extra:
        request = _with_repacked(request, [module], verdict)
    elif verdict.surplus:
        given = _in_packing_of([module], given, needed)
        verdict = WeightErrors(needed, given, request.params())
        request = request._replace(arg_params=given.arguments, aux_params=given.auxiliary)
        if not (verdict.surplus or verdict.misshapen):
            _note_repacking()
    rejects_surplus = verdict.surplus and not request.allow_extra
    if verdict.misshapen or verdict.not_arrays or rejects_surplus:
        raise verdict.refusal([graph_of(parts.symbol)], verdict.missing, *([ValueError] if rejects_surplus else []))
    return request


def _with_repacked(request: WeightRequest, modules: list[Module], verdict: WeightErrors) -> WeightRequest:
    """Told that names may be missing and surplus, stock would leave out the weights that are in another packing."""
    if not (packing.has_packed_names(verdict.missing) and packing.has_packed_names(verdict.surplus)):
        return request
    packed, needed = _in_packing_of(modules, verdict.given, verdict.needed).arguments, verdict.needed.arguments
    # One of another size is left out, as on stock: the program may have changed that layer on purpose.
    found = [name for name in needed if name in verdict.missing and name in packed]
    fitting = {name: packed[name] for name in found if packed[name].shape == needed[name].shape}
    if not fitting:
        return request
    _note_repacking()
    return request._replace(arg_params={**verdict.given.arguments, **fitting})


def warn_of_missing_weights(module: Module, path: str) -> None:
    """Stock leaves a weight that a checkpoint lacks at zero."""
    parts = ModuleParts(module)
    given = Params(parts.arg_params, parts.aux_params)
    names = {*parts.param_names, *parts.aux_names}
    if names <= {*given.arguments, *given.auxiliary}:
        return
    found = {name for held in arranged(parts.symbol, given) for name in held}
    missing = [
        name for name in roles.weights(graph_of(flat_symbol(parts.symbol))) if name in names and name not in found
    ]
    if missing:
        message = f"{path} has no values for {missing}, which stay at zero, as on stock."
        remedy = "Load the weights that were saved with this graph, or set these after bind."
        events.emit(events.Notice(events.WARN, "weights missing", message, remedy, errors.CheckpointError))


def before_first_bind(module: Module) -> None:
    """`bind` writes the weights of `Module.load` to the executors, and stock rejects another name or another head."""
    parts = ModuleParts(module)
    if not (module.params_initialized and settings.is_on("checkpoints")):
        return
    request = WeightRequest(parts.arg_params, parts.aux_params, allow_missing=True, allow_extra=False)
    if not request.can_be_read():
        return
    needed = Params(dict.fromkeys(parts.symbol.list_arguments()), dict.fromkeys(parts.aux_names))
    given = request.params()
    repacks = bool(WeightErrors(needed, given).surplus)
    if repacks:
        given = arranged(parts.symbol, given)
    graph, shapes = graph_of(parts.symbol), shapes_of(given.arguments)
    fixed = needed_shapes(graph, {name: shape for name, shape in shapes.items() if shape})
    wanted = {name: fixed.get(name) for name in needed.arguments}
    of_arguments = matching.compare(wanted, shapes)
    of_auxiliary = matching.compare(dict.fromkeys(parts.aux_names), shapes_of(given.auxiliary))
    if of_arguments.misshapen or of_arguments.surplus or of_auxiliary.surplus:
        inputs = {*parts.data_names, *parts.label_names, *parts.state_names, *roles.labels(graph)}
        missing = [name for name in of_arguments.missing if name not in inputs]
        raise refusal_of_checkpoint([of_arguments._replace(missing=missing), of_auxiliary])
    if repacks:
        parts.arg_params, parts.aux_params = given
        _note_repacking()


class GuardedInitializer:
    """Calls the program's initializer, and looks at the graph when that does not know a name."""

    def __init__(self, module: Module, initializer: Initializer, labels_of: Callable[[Module], list[str]]) -> None:
        self.module, self.initializer, self.labels_of = module, initializer, labels_of
        self.labels: list[str] = []  # those that it did not know

    def __call__(self, name: str, array: NDArray) -> None:
        try:
            self.initializer(name, array)
        except ValueError:
            if name in self.labels_of(self.module):
                self.labels.append(str(name))
                return
            parts = ModuleParts(self.module)
            states = [each for each in roles.states(graph_of(parts.symbol)) if each in parts.param_names]
            if name not in states:
                raise
            message = f"{str(name)!r} is the initial state of a recurrence, but the module takes it for a weight."
            raise refusal(message, how_to_declare([*parts.state_names, *states]), (ValueError,)) from None
