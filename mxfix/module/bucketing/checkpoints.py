"""Checkpoints of a BucketingModule: with any keys, with unnamed layers, with optimizer states, without `sym_gen`."""

from __future__ import annotations

import functools
import os
import weakref
from types import SimpleNamespace
from typing import Any, Callable, Hashable, Iterator, NamedTuple

from mxfix import errors, events
from mxfix.checkpoint import companions, files, formats, saved_keys, saving, trailers
from mxfix.checkpoint.reader import Checkpoint
from mxfix.graph import roles
from mxfix.graph.symbols import graph_of
from mxfix.host import mx
from mxfix.host.modules import BucketingParts, ModuleParts, default_bucket
from mxfix.host.optimizers import updater_of
from mxfix.host.overrides import arrays_are_saved_by_users_code, runs_users_code
from mxfix.host.types import BucketingModule, Module, Symbol
from mxfix.module.bucketing.pool import bucket_symbols, pool_of
from mxfix.module.training import loading, resume, switching_off
from mxfix.patching.switching import Risk
from mxfix.undo import Temporarily

_STATES_WANTED, _STATES_AWAITED = "_mxfix_states_wanted", "_mxfix_states_awaited"
_AWAITING: weakref.WeakValueDictionary[int, BucketingModule] = weakref.WeakValueDictionary()


class SymGenResult(NamedTuple):
    """What `sym_gen` returns."""

    symbol: Symbol
    data_names: list[str]
    label_names: list[str]


def holder_of_optimizer(module: BucketingModule) -> Module:
    assert module.optimizer_initialized, "call init_optimizer first"
    pool_of(module)
    return default_bucket(module)


def await_states(module: BucketingModule, path: str) -> None:
    """The name is kept on the module itself, since a forced re-bind replaces its buckets."""
    setattr(module, _STATES_AWAITED, path)
    _AWAITING[id(module)] = module


def risks_of_switching_off(groups: frozenset[str]) -> Iterator[Risk]:
    for module in list(_AWAITING.values()) if "checkpoints" in groups else ():
        if _STATES_AWAITED in vars(module) and not module.optimizer_initialized:
            loss = f"The optimizer states in {vars(module)[_STATES_AWAITED]} will not be loaded."
            yield Risk(
                switching_off.notice_of(loss, "checkpoints"),
                functools.partial(getattr, module, "optimizer_initialized"),
            )


def load_awaited_states(module: BucketingModule) -> None:
    if _STATES_AWAITED in vars(module):
        module.load_optimizer_states(vars(module)[_STATES_AWAITED])
        delattr(module, _STATES_AWAITED)


class SavingStates:
    """Stands for the module in `module_checkpoint`, whose flag arrives in the place of `remove_amp_cast`.

    The call goes on as it came, since an override may expect it so. The wish for states travels beside it.
    """

    def __init__(self, module: BucketingModule) -> None:
        self.module = module

    def save_checkpoint(self, *arguments: object) -> None:
        with Temporarily(self.module, **{_STATES_WANTED: True}):
            self.module.save_checkpoint(*arguments)


class SavingDefaultBucket:
    """Stands in `module_checkpoint` for a module that has no `save_checkpoint`, as before 1.6."""

    def __init__(self, module: BucketingModule) -> None:
        self.module = module

    def save_checkpoint(self, prefix: str, epoch: int, with_states: bool) -> None:
        self.module.get_params()  # the default bucket's copy is then up to date
        with_states = with_states and _states_can_be_saved(self.module)
        default_bucket(self.module).save_checkpoint(prefix, epoch, with_states)


def callback_wants_states(module: BucketingModule) -> bool:
    return _STATES_WANTED in vars(module) and _states_can_be_saved(module)


def _states_can_be_saved(module: BucketingModule) -> bool:
    """Stock runs the callback without error, so states that cannot be saved are left out with a warning."""
    if not module.optimizer_initialized:
        return False
    holder = holder_of_optimizer(module)
    if updater_of(holder) is None and not resume.states_go_through_users_code(holder):
        message = "The optimizer's states are on the kvstore's servers, and are not saved."
        remedy = "Set MXNET_UPDATE_ON_KVSTORE=0 to keep them on the workers."
        notice = events.Notice(events.WARN, "states not saved", message, remedy, errors.CheckpointError)
        events.emit(notice, pool_of(module).family.warned)
        return False
    return True


class _Label(int):
    """Stands for a key that MXNet cannot store: it is the key's position, and prints as its part of a file name."""

    text: str

    def __new__(cls, position: int, key: Hashable) -> _Label:
        label = super().__new__(cls, position)
        label.text = saved_keys.in_file_name(key)
        return label

    def __str__(self) -> str:
        return self.text


def save(
    original: Any, module: BucketingModule, prefix: str, epoch: int, *, remove_amp_cast: bool, with_states: bool
) -> None:
    """MXNet's method does the writing, on a stand-in that has keys which it can store, and every bucket's graph."""
    default_key, bound = BucketingParts(module).default_key, bucket_symbols(module)
    keys: list[Any] = sorted(bound, key=lambda key: key != default_key)  # `load` takes the first for the default
    try:
        plain_keys = [saved_keys.plain(key) for key in keys]
    except TypeError:
        events.stood_aside("saving buckets", "a key is not a number, a string or a tuple of them")
        original(prefix, epoch, remove_amp_cast)
        if with_states:
            module.save_optimizer_states(formats.states_name(prefix, epoch))
        return None
    if len(set(map(saved_keys.in_file_name, keys))) < len(keys):
        raise files.refusal(f"Two of the bucket keys {keys} would get the same file name.", "Rename one of them.")
    holder = holder_of_optimizer(module) if with_states else None
    if saved_keys.stock_can_store(plain_keys):  # the array and the files' names are then stock's
        labels = [key._make(each) if hasattr(key, "_fields") else each for key, each in zip(keys, plain_keys)]
    else:
        labels = [_Label(position, key) for position, key in enumerate(keys)]
    symbols = {label: _graph_to_save(module, key, bound[key]) for label, key in zip(labels, keys)}
    # An outdated companion must not pass for this file's: the keys 0 and 1 look like two positions.
    lists_keys = not saved_keys.fit_an_array(plain_keys) or companions.beside(
        prefix + saved_keys.SUFFIX, saved_keys.FORMAT
    )

    def write(name: str) -> None:
        stand_in = SimpleNamespace(save_params=module.save_params)
        parts = BucketingParts(stand_in)
        parts.buckets, parts.sym_gen = symbols, lambda label: (symbols[label], None, None)
        original.__func__(stand_in, name, epoch, remove_amp_cast)
        if lists_keys:
            trailers.append(name + saved_keys.SUFFIX, saved_keys.FORMAT, {"keys": plain_keys})
        if with_states:
            module.save_optimizer_states(formats.states_name(name, epoch))

    if runs_users_code(module, "save_params", "get_params", *(["save_optimizer_states"] if with_states else [])) or (
        holder is not None and resume.states_go_through_users_code(holder)
    ):
        events.stood_aside("saving files together", "the program's own code writes one of them")
        return write(prefix)
    parts = [
        *(saving.Part(f"-{label!s}-symbol.json", formats.graph_is_cut_short) for label in labels),
        saving.Part(saved_keys.SUFFIX, formats.arrays_are_cut_short),
        saving.Part(formats.params_name("", epoch), formats.arrays_are_cut_short),
        *([saving.Part(formats.states_name("", epoch))] if with_states else []),
    ]
    return saving.save(write, prefix, parts, needs_real_names=arrays_are_saved_by_users_code())


def _graph_to_save(module: BucketingModule, key: Hashable, bound: Symbol) -> Symbol:
    """What `sym_gen` returns now, as on stock; but the bound graph if that numbers unnamed layers otherwise."""
    symbol, data_names, label_names = BucketingParts(module).sym_gen(key)
    known = {*bound.list_inputs(), *(data_names or ()), *(label_names or ())}
    return symbol if known.issuperset(symbol.list_inputs()) else bound


class SavedNetworks:
    """A `sym_gen` that knows the graphs of a checkpoint. An input is a variable that has no saved value."""

    def __init__(
        self, prefix: str, symbols: dict[Hashable, Symbol], params: formats.Params, state_names: list[str]
    ) -> None:
        self.prefix = prefix
        self.networks: dict[Hashable, SymGenResult] = {}
        default_inputs: set[str] = set()
        for key, symbol in symbols.items():  # the default comes first
            weights = loading.arranged(symbol, params)
            graph = graph_of(symbol)
            inputs = [name for name in symbol.list_arguments() if name not in {*weights.arguments, *state_names}]
            unused = sorted({*weights.arguments, *weights.auxiliary} - set(symbol.list_inputs()))
            unknown = [name for name in inputs if name not in default_inputs]
            lacking = [name for name in roles.weights(graph) if name in unknown]
            if unused and lacking:
                message = f"The graph of bucket {key!r} reads {lacking}, but {prefix} has {unused}."
                remedy = "Stock MXNet saves unnamed layers under other names than their weights. Pass sym_gen."
                raise files.refusal(message, remedy, AssertionError)
            default_inputs = default_inputs or set(inputs)
            labels = [name for name in roles.labels(graph) if name in inputs]
            self.networks[key] = SymGenResult(symbol, [name for name in inputs if name not in labels], labels)

    def __call__(self, key: Hashable) -> SymGenResult:
        if key not in self.networks:
            message = (
                f"{self.prefix} has no graph for bucket {key!r}, only for {list(self.networks)}.\n"
                "  Pad the batch to one of those, or pass sym_gen to `load`."
            )
            raise errors.make(errors.BucketError, message)
        return self.networks[key]


def load(
    prefix: str, epoch: int, sym_gen: Callable[[Hashable], Any] | None, default_key: Hashable, options: dict[str, Any]
) -> BucketingModule:
    keys = _keys_with_default_first(prefix, default_key)
    checkpoint = Checkpoint.of_buckets(prefix, epoch, keys)
    if sym_gen is None and "://" not in prefix:
        present = [key for key, path in checkpoint.graph_files.items() if key == keys[0] or os.path.exists(path)]
        checkpoint = Checkpoint.of_buckets(prefix, epoch, present)
    symbols = checkpoint.symbols()
    params = formats.Params(*mx.model.load_params(prefix, epoch))
    if sym_gen is None:
        sym_gen = SavedNetworks(prefix, symbols, params, list(options.get("state_names") or ()))
    module = mx.mod.BucketingModule(sym_gen, keys[0] if default_key is None else default_key, **options)
    parts = BucketingParts(module)
    for key, symbol in symbols.items():
        parts.buckets[key] = _loaded_bucket(parts, key, symbol, params, options)
    default = parts.current = default_bucket(module)
    ModuleParts(default).arg_params, ModuleParts(default).aux_params = params
    default.params_initialized = module.params_initialized = True
    loading.warn_of_missing_weights(default, checkpoint.params_file)
    return module


def _keys_with_default_first(prefix: str, default_key: Any) -> list[Any]:
    keys: list[Any] = saved_keys.listed_keys(prefix)
    if default_key is None:
        return keys
    if default_key not in keys and default_key in saved_keys.stored_keys(prefix):  # stock loads the key "5" as 5
        keys = saved_keys.stored_keys(prefix)
    if default_key not in keys:
        message = f"{prefix + saved_keys.SUFFIX} has the keys {keys}, and not the default key {default_key!r}."
        remedy = "Pass the default key that it was saved with. If mxfix 0.2.0 saved it, keep its .mxfix.json file too."
        raise files.refusal(message, remedy, AttributeError)
    if hasattr(default_key, "_fields"):
        keys = [type(default_key)(*key) for key in keys]
    return sorted(keys, key=lambda key: key != default_key)


def _loaded_bucket(
    parts: BucketingParts, key: Hashable, saved: Symbol, params: formats.Params, options: dict[str, Any]
) -> Module:
    """Stock saves graphs whose unnamed layers are numbered otherwise than its weights. Those are built anew."""
    generated, data_names, label_names = parts.call_sym_gen(key)
    known = {*params.arguments, *params.auxiliary, *generated.list_inputs()}
    misnamed = set(saved.list_inputs()) - known
    unread = set(generated.list_inputs()).intersection([*params.arguments, *params.auxiliary]) - set(
        saved.list_inputs()
    )
    symbol = generated if misnamed and unread else saved
    fixed = [name for name in parts.fixed_param_names if name in symbol.list_arguments()]
    # A label that is not listed and has no value would be a weight, which buckets of other lengths cannot share.
    listed = {*params.arguments, *(data_names or ()), *(label_names or ()), *parts.state_names}
    valueless = [name for name in symbol.list_arguments() if name not in listed]
    if valueless:
        labels = roles.labels(graph_of(symbol))
        label_names = [*(label_names or ()), *(name for name in valueless if name in labels)]
    return mx.mod.Module(symbol, data_names, label_names, **{**options, "fixed_param_names": fixed})
