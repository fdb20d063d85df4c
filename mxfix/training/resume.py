"""Optimizer states on disk: MXNet's own file, and beside it the names and counts that it lacks."""

from __future__ import annotations

import copy
import os
from typing import Any, Callable

from mxfix import host
from mxfix.training import files
from mxfix.training.optimizer import state_keys, updater_of
from mxfix.undo import Rollback

FORMAT = "mxfix optimizer states"


def save(original: Callable[[Any], None], module: Any, path: Any) -> None:
    with files.staged(path) as staged:
        original(staged)
        if os.path.isfile(staged):
            files.write_companion(staged, FORMAT, _progress(module))


def _progress(module: Any) -> dict[str, Any]:
    updater = updater_of(module)
    optimizer = updater.optimizer
    tables = host.update_count_tables(optimizer, module._context)
    states = [
        {"key": key, "name": name, "device": device, "count": int(max(table.get(key, 0) for table in tables))}
        for key, (name, device) in state_keys(module).items()
        if key in updater.states
    ]
    progress = {"num_update": int(optimizer.num_update), "states": states}
    if hasattr(optimizer, "m_schedule"):  # Nadam's running product
        progress["m_schedule"] = float(optimizer.m_schedule)
    return progress


def load(original: Callable[[Any], None], module: Any, path: Any) -> None:
    progress = files.read_companion(path, FORMAT)
    updater = updater_of(module)
    if progress is None or updater is None:
        original(path)
        return
    try:
        saved = {(str(row["name"]), int(row["device"])): (row["key"], int(row["count"])) for row in progress["states"]}
        sources = {source for source, _ in saved.values()}
        scalars = {"num_update": int(progress["num_update"])}
        extra = {"m_schedule": float(progress["m_schedule"])} if "m_schedule" in progress else {}
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise _damaged(path, repr(error)) from None
    with Rollback(vars(updater)):
        original(path)
        if not sources <= set(updater.states):
            raise _damaged(path, f"it lists states that {path} lacks")
        states, counts = _by_name(module, updater.states, saved)
    updater.states, updater.states_synced = states, dict.fromkeys(states, False)
    optimizer = updater.optimizer
    for table in host.update_count_tables(optimizer, module._context):
        table.clear()
        table.update(counts)
    vars(optimizer).update(scalars, **{name: value for name, value in extra.items() if hasattr(optimizer, name)})
    if hasattr(optimizer, "cumgrads"):  # LBSGD warms up by a count of its own
        start = optimizer.init_updates - optimizer.begin_num_update
        optimizer.cumgrads = {key: {"cum_grad": 0, "num_cums": start + count} for key, count in counts.items()}


def _damaged(path: Any, problem: str) -> Exception:
    return files.refusal(f"{path}.json is incomplete or damaged: {problem}.", "Restore it, or delete it.")


def _by_name(module: Any, loaded: dict[Any, Any], saved: dict[Any, Any]) -> tuple[dict[Any, Any], dict[Any, int]]:
    """The module may order its weights otherwise, or have other devices, than the one that was saved."""
    states, counts, keys = {}, {}, state_keys(module)
    names = {name for name, _ in keys.values()}
    # A weight that has been renamed since gets the state at its position, as on stock.
    renamed = {source: count for (name, _), (source, count) in saved.items() if name not in names}
    for key, (name, device) in keys.items():
        if (name, device) in saved:
            source, count = saved[name, device]
            states[key] = loaded[source]
        elif (name, 0) in saved:
            source, count = saved[name, 0]
            states[key] = copy.deepcopy(loaded[source])
        elif key in renamed:
            states[key], count = loaded[key], renamed[key]
        else:
            continue
        if count:
            counts[key] = count
    return states, counts
