"""Saving and loading, in every class that does it."""

from __future__ import annotations

import functools
import os
from types import SimpleNamespace
from typing import Any

from mxfix import checkpoint, events, host
from mxfix.host import blocks, mx
from mxfix.host.modules import BucketingParts, ModuleParts
from mxfix.host.overrides import arrays_are_saved_by_users_code, runs_users_code
from mxfix.host.types import BucketingModule, Method, Module, Symbol
from mxfix.module import bucketing, training
from mxfix.patching import patch
from mxfix.subgraphs import control_flow, ordering

BASE, MODULE, BUCKETING = "mxnet.module.base_module", "mxnet.module.module", "mxnet.module.bucketing_module"


def _graph_and_weights(epoch: int) -> list[checkpoint.saving.Part]:
    return [
        checkpoint.saving.Part("-symbol.json", checkpoint.formats.graph_is_cut_short),
        checkpoint.saving.Part(checkpoint.formats.params_name("", epoch), checkpoint.formats.arrays_are_cut_short),
    ]


def _save(write: checkpoint.saving.Write, prefix: str, parts: list[checkpoint.saving.Part]) -> None:
    checkpoint.saving.save(write, prefix, parts, needs_real_names=arrays_are_saved_by_users_code())


@patch("mxnet.model mxnet.callback mxnet.rnn.rnn", "save_checkpoint", "checkpoints")
def save_checkpoint(
    original: Method,
    prefix: Any,
    epoch: int,
    symbol: Symbol,
    arg_params: Any,
    aux_params: Any,
    *rest: Any,
    **kwargs: Any,
) -> None:
    """Replace the files of `do_checkpoint`, `save_rnn_checkpoint` and `model.save_checkpoint` only with whole ones."""
    args = (*control_flow.checkpoints.as_on_stock(symbol, arg_params, aux_params), *rest)
    if symbol is not None and runs_users_code(symbol, "save"):
        events.stood_aside("saving files together", "the program's own code writes one of them")
        return original(prefix, epoch, symbol, *args, **kwargs)
    parts = _graph_and_weights(epoch)[symbol is None :]
    return _save(lambda name: original(name, epoch, symbol, *args, **kwargs), str(prefix), parts)


@patch(BASE, "BaseModule.save_params", "checkpoints")
def save_params(original: Any, module: Module, fname: Any) -> None:
    """Replace the previous file only with a whole one."""
    symbol = control_flow.checkpoints.symbol_of(module)
    if symbol is not None and control_flow.calls.statistics_of(symbol):
        filed = SimpleNamespace(get_params=lambda: control_flow.checkpoints.as_on_stock(symbol, *module.get_params()))
        original = functools.partial(original.__func__, filed)
    if not isinstance(fname, (str, os.PathLike)):
        return original(fname)
    return _save(original, os.fsdecode(fname), [checkpoint.saving.Part("", checkpoint.formats.arrays_are_cut_short)])


@patch(MODULE, "Module.save_checkpoint", "checkpoints")
def save_module(
    original: Method,
    module: Module,
    prefix: Any,
    epoch: int,
    save_optimizer_states: bool = False,
    *args: Any,
    **kwargs: Any,
) -> None:
    """Replace graph, weights and optimizer states together, or none of them."""

    def write(name: Any) -> None:
        original(name, epoch, save_optimizer_states, *args, **kwargs)

    parts = _graph_and_weights(epoch)
    by_user = runs_users_code(module, "save_params", "get_params") or runs_users_code(
        ModuleParts(module).symbol, "save"
    )
    if save_optimizer_states:
        parts.append(checkpoint.saving.Part(checkpoint.formats.states_name("", epoch)))
        by_user |= runs_users_code(module, "save_optimizer_states") or training.resume.states_go_through_users_code(
            module
        )
    if by_user:  # it gets the real name, and its call of `super()` still writes that one file whole
        events.stood_aside("saving files together", "the program's own code writes one of them")
        return write(prefix)
    return _save(write, str(prefix), parts)


@patch(BASE, "BaseModule.load_params", "checkpoints")
def load_params(original: Method, module: Module, fname: Any) -> None:
    """Refuse a truncated or foreign file by name, and take names without "arg:" as Gluon writes them."""
    if not isinstance(fname, str) or checkpoint.formats.mxnet_can_sort(fname):
        original(fname)
    else:
        module.set_params(*checkpoint.formats.read_params(fname))
    if isinstance(module, mx.mod.Module):
        training.family.family_of(module).weights_were_loaded = True


@patch("mxnet.model mxnet.module.module mxnet.rnn.rnn", "load_checkpoint", "checkpoints")
def load_checkpoint(original: Method, prefix: Any, epoch: int) -> Any:
    """Refuse a truncated or foreign file by name, in `Module.load` too."""
    saved = checkpoint.reader.Checkpoint.of_module(str(prefix), epoch)
    if checkpoint.formats.mxnet_can_sort(saved.params_file):
        symbol, *params = original(prefix, epoch)
        return (symbol, *control_flow.checkpoints.as_listed(symbol, *params))
    (symbol,) = saved.symbols().values()
    return (symbol, *training.loading.arranged(symbol, saved.params()))


@patch("mxnet.model mxnet.module.bucketing_module", "load_params", "checkpoints", optional=True)
def load_params_by_epoch(original: Method, prefix: Any, epoch: int) -> Any:
    """Refuse a truncated or foreign file by name."""
    checkpoint.formats.check_arrays(checkpoint.formats.params_name(str(prefix), epoch))
    return original(prefix, epoch)


@patch(MODULE, "Module.load", "checkpoints")
def load_module(original: Method, prefix: Any, epoch: int, *args: Any, **kwargs: Any) -> Module:
    """Warn of a layer's weight that the file lacks."""
    module = original(prefix, epoch, *args, **kwargs)
    training.loading.warn_of_missing_weights(module, checkpoint.formats.params_name(str(prefix), epoch))
    return module


@patch(MODULE, "Module.save_optimizer_states", "checkpoints")
def save_states(original: Method, module: Module, fname: Any) -> None:
    """Write names, update counts and digests of the weights behind the end of MXNet's file."""
    training.resume.save(original, module, fname)


@patch(MODULE, "Module.load_optimizer_states", "checkpoints")
def load_states(original: Method, module: Module, fname: Any) -> None:
    """Restore states by name, and update counts for a run that goes on. Warn if the weights are others."""
    training.resume.load(original, module, fname)


@patch(BUCKETING, "BucketingModule.save_optimizer_states", "checkpoints", adds=True)
def save_optimizer_states(self: BucketingModule, fname: Any) -> None:
    """Save the optimizer's states and update counts, as a Module does."""
    bucketing.checkpoints.holder_of_optimizer(self).save_optimizer_states(fname)


@patch(BUCKETING, "BucketingModule.load_optimizer_states", "checkpoints", adds=True)
def load_optimizer_states(self: BucketingModule, fname: Any) -> None:
    """Load the optimizer's states and update counts, as a Module does."""
    bucketing.checkpoints.holder_of_optimizer(self).load_optimizer_states(fname)


@patch(BUCKETING, "BucketingModule.save_checkpoint", "checkpoints", optional=True)
def save_buckets(
    original: Method,
    module: BucketingModule,
    prefix: Any,
    epoch: int,
    remove_amp_cast: bool = False,
    *,
    save_optimizer_states: bool = False,
) -> None:
    """Save every bucket's graph, evicted ones too, under integer, tuple or string keys; and the states if asked."""
    if not BucketingParts(module).buckets:
        return original(prefix, epoch, remove_amp_cast)
    with_states = save_optimizer_states or bucketing.checkpoints.callback_wants_states(module)
    return bucketing.checkpoints.save(
        original, module, str(prefix), epoch, remove_amp_cast=remove_amp_cast, with_states=with_states
    )


@patch("mxnet.callback", "module_checkpoint", "checkpoints")
def module_checkpoint(
    original: Method, mod: Any, prefix: Any, period: int = 1, save_optimizer_states: bool = False
) -> Any:
    """Save the optimizer states of a BucketingModule too, if asked to. Before 1.6, save its default bucket."""
    if isinstance(mod, mx.mod.BucketingModule) and not hasattr(mod, "save_checkpoint"):
        mod = bucketing.checkpoints.SavingDefaultBucket(mod)
    elif save_optimizer_states and isinstance(mod, mx.mod.BucketingModule):
        mod = bucketing.checkpoints.SavingStates(mod)
    return original(mod, prefix, period, save_optimizer_states)


@patch(BUCKETING, "BucketingModule.load", "checkpoints", optional=True)
def load_buckets(
    original: Method,
    prefix: Any,
    epoch: int,
    sym_gen: Any = None,
    default_bucket_key: Any = None,
    *,
    load_optimizer_states: bool = False,
    **kwargs: Any,
) -> BucketingModule:
    """Load buckets with any keys and with unnamed layers, with or without `sym_gen`; and the states if asked."""
    module = bucketing.checkpoints.load(str(prefix), epoch, sym_gen, default_bucket_key, kwargs)
    if load_optimizer_states:
        bucketing.checkpoints.await_states(module, checkpoint.formats.states_name(str(prefix), epoch))
    return module


@patch("mxnet.gluon.block", "HybridBlock.export", "checkpoints control_flow", needed=host.has_control_flow)
def export(original: Method, block: blocks.Block, *args: Any, **kwargs: Any) -> None:
    """Write the weights of a SymbolBlock that has not run, and a loop's statistics where stock looks for them."""
    with blocks.with_weights_listed(block), ordering.ranks.native_order():
        return original(*args, **kwargs)
