"""Optimizer states on disk: MXNet's own file, and in its trailer the names and counts that it lacks."""

from __future__ import annotations

import copy
import os
from typing import Any, Callable, Hashable, NamedTuple

from mxfix import events
from mxfix.checkpoint import files, saving, trailers
from mxfix.host.modules import ModuleParts
from mxfix.host.optimizers import Updater, counting_optimizer, updater_of
from mxfix.host.overrides import runs_users_code
from mxfix.host.types import Module
from mxfix.module.training import digests, first_update, schedules
from mxfix.module.training.counts import Counts
from mxfix.module.training.family import family_of
from mxfix.module.training.optimizer import Owner, owners_of_states, slots_of, warn_of_misshapen_states
from mxfix.undo import Rollback

FORMAT = "mxfix optimizer states"


class SavedState(NamedTuple):
    key: Hashable  # in MXNet's file
    owner: Owner
    updates: int
    weight: list[str]  # the digests of its weight, if they were saved


class Progress(NamedTuple):
    """What a trailer holds. The oldest companions have no `slots`."""

    states: list[SavedState]
    slots: list[str] | None
    counts: Counts  # by the keys of the file


def note_new_optimizer(module: Module) -> None:
    updater = updater_of(module)
    optimizer = updater and counting_optimizer(updater.optimizer)
    if optimizer is not None:
        schedules.note_start(updater, optimizer)


def states_go_through_users_code(module: Module) -> bool:
    parts = ModuleParts(module)
    methods = "save_optimizer_states", "load_optimizer_states"
    return bool(parts.update_on_kvstore) and runs_users_code(parts.kvstore, *methods)


def _known_updater(module: Module, path: object) -> Updater | None:
    """The updater, if it is MXNet's own code that moves its states to and from a file of this name."""
    updater = updater_of(module) if module.optimizer_initialized else None
    if updater is None or states_go_through_users_code(module) or runs_users_code(updater, "get_states", "set_states"):
        events.stood_aside("optimizer states", "they are on servers, or in a custom kvstore or updater")
        return None
    return updater if isinstance(path, (str, bytes, os.PathLike)) else None


def save(original: Callable[[Any], None], module: Module, path: Any) -> None:
    updater = _known_updater(module, path)
    if updater is None:
        return original(path)

    def write(name: str) -> None:
        original(name)
        trailers.append(name, FORMAT, _describe(module, updater))

    return saving.save(write, os.fsdecode(path), [saving.Part()])


def _describe(module: Module, updater: Updater) -> dict[str, Any]:
    optimizer, contexts = counting_optimizer(updater.optimizer), ModuleParts(module).contexts
    loaded = first_update.waiting(updater)
    if loaded is not None:  # the new file would vouch for whatever weights the module has
        first_update.check_weights(module, loaded)
    if optimizer is None:
        counts = Counts({}, 0, 0, None, [])
    elif loaded is not None and loaded.counts.are_continued_by(optimizer, contexts):
        counts = loaded.counts
    else:
        counts = Counts.of(optimizer, contexts, schedules.fingerprints(updater, optimizer))
    owners = {key: owner for key, owner in owners_of_states(module, updater.states).items() if key in updater.states}
    weights = digests.of_weights(module, {owner.name for owner in owners.values()})
    states = [
        {"key": key, **owner._asdict(), "count": counts.by_key.get(key, 0), "weight": weights.get(owner.name, [])}
        for key, owner in owners.items()
    ]
    fields = {name: value for name, value in counts._asdict().items() if name != "by_key" and value is not None}
    return {**fields, "states": states, "slots": list(slots_of(module))}


def _name(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{value!r} is not the name of a weight")
    return value


def _progress_in(fields: dict[str, Any]) -> Progress:
    states = {
        row["key"]: SavedState(
            row["key"],
            Owner(_name(row["name"]), int(row["device"])),
            int(row["count"]),
            list(map(str, row.get("weight", ()))),
        )
        for row in fields["states"]
    }
    counts = Counts(
        {key: saved.updates for key, saved in states.items()},
        int(fields["num_update"]),
        int(fields.get("begin_num_update", 0)),
        float(fields["m_schedule"]) if "m_schedule" in fields else None,
        list(fields["schedules"]) if "schedules" in fields else None,
    )
    return Progress(list(states.values()), list(map(_name, fields["slots"])) if "slots" in fields else None, counts)


def load(original: Callable[[Any], None], module: Module, path: Any) -> None:
    updater = _known_updater(module, path)
    if updater is None:
        return original(path)
    name = os.fsdecode(path)
    with Rollback(vars(updater)):
        progress = _load_with_trailer(original, updater, path)
        first_update.leave(module, updater, None)
        if progress is None:
            warn_of_misshapen_states(module, updater, name)
            return None
        sources = _sources(module, progress)
        updater.states = _rearranged(updater.states, sources, progress)
        updater.states_synced = dict.fromkeys(updater.states, False)
        weights = {} if warn_of_misshapen_states(module, updater, name) else _weights_to_await(module, sources, name)
    counts = progress.counts._replace(by_key={key: saved.updates for key, saved in sources.items()})
    optimizer = counting_optimizer(updater.optimizer)
    if optimizer is not None and counts.schedules and schedules.fingerprint(optimizer) in counts.schedules:
        counts = counts._replace(schedules=[*counts.schedules, *schedules.once_read(optimizer)])
    return first_update.leave(module, updater, first_update.Loaded(name, counts, weights))


def _load_with_trailer(original: Callable[[Any], None], updater: Updater, path: Any) -> Progress | None:
    def interpret(fields: dict[str, Any]) -> Progress:
        progress = _progress_in(fields)
        if not all(saved.key in updater.states for saved in progress.states):
            raise ValueError("it lists states that the file lacks")
        return progress

    name = os.fsdecode(path)
    while True:  # another process may replace the file between MXNet's reading and ours
        before = files.identity(name)
        _load_or_refuse(original, path)
        progress = trailers.read(name, FORMAT, interpret)
        if files.identity(name) == before:
            return progress


def _weights_to_await(module: Module, sources: dict[Hashable, SavedState], path: str) -> digests.Digests:
    """Warns of other weights than the saved ones; but a module whose weights are not a file's may load those next."""
    owners = owners_of_states(module)
    saved = {owners[key].name: source.weight for key, source in sources.items() if key in owners and source.weight}
    others = digests.others(module, saved)
    if others and family_of(module).weights_were_loaded:
        digests.warn_of_other_weights(others, path)
        return {}
    return saved if others else {}


def _load_or_refuse(original: Callable[[Any], None], path: Any) -> None:
    try:
        original(path)
    except (OSError, MemoryError, ImportError):
        raise  # these say what is wrong, and it is not the file's content
    except Exception as error:  # unpickling can raise anything
        message = f"{os.fsdecode(path)} is cut short, or is not a file of optimizer states: {error!r}."
        stock = type(error) if not isinstance(error, UnicodeError) else ValueError
        raise files.refusal(message, "The optimizer is unchanged. Restore the file, or load another.", stock) from error


def _sources(module: Module, progress: Progress) -> dict[Hashable, SavedState]:
    """The saved state for each key. This module may order its weights otherwise, or have other devices."""
    owners = owners_of_states(module)
    as_on_stock = {saved.key: saved for saved in progress.states}
    same_devices = all(key in owners and owners[key].device == each.owner.device for key, each in as_on_stock.items())
    if same_devices and _were_renamed(progress.slots, slots_of(module)):
        return as_on_stock
    # A state of a name that this module lacks keeps its key: it is another module's, or its weight has a new name.
    names = {owner.name for owner in owners.values()}
    sources = {key: saved for key, saved in as_on_stock.items() if saved.owner.name not in names}
    by_owner = {saved.owner: saved for saved in progress.states}
    for key, owner in owners.items():
        saved = by_owner.get(owner) or by_owner.get(Owner(owner.name, device=0))
        if saved is not None:
            sources[key] = saved
    return sources


def _were_renamed(saved: list[str] | None, slots: list[str]) -> bool:
    """Unnamed layers are numbered on each time that a network is built, so one name can pass to another weight."""
    return saved is not None and len(saved) == len(slots) and set(saved) != set(slots)


def _rearranged(loaded: dict[Hashable, Any], sources: dict[Hashable, SavedState], progress: Progress) -> Any:
    listed = {saved.key for saved in progress.states}
    states = {key: state for key, state in loaded.items() if key not in listed}
    handed_out = set()
    for key, saved in sources.items():
        states[key] = copy.deepcopy(loaded[saved.key]) if saved.key in handed_out else loaded[saved.key]
        handed_out.add(saved.key)
    return states
