"""Labels that nobody listed.

Stock takes them for weights, and some programs give them values as such. So they stay weights until that fails.
"""

from __future__ import annotations

from typing import Collection

from mxfix import events
from mxfix.errors import ShapeError
from mxfix.host.executors import GroupParts
from mxfix.host.modules import ModuleParts
from mxfix.host.types import Module
from mxfix.module.rebind.record import record_of
from mxfix.module.training.family import family_of


def unlisted_labels(module: Module) -> list[str]:
    """The module's parameters that only a loss reads, as its label."""
    labels = record_of(module).analysis_of(module).roles.labels
    return [name for name in ModuleParts(module).param_names if name in labels]


def adopt_labels(module: Module, names: Collection[str]) -> None:
    """Treat these parameters as labels from now on. Lists are replaced, not changed, so a transaction can undo it."""
    parts = ModuleParts(module)
    names = [name for name in parts.param_names if name in names]
    if not names:
        return
    family_of(module).found_labels.update(names)
    parts.label_names = [*parts.label_names, *names]
    parts.param_names = [name for name in parts.param_names if name not in names]
    if parts.arg_params is not None:
        parts.arg_params = {name: array for name, array in parts.arg_params.items() if name not in names}
    if module.binded:
        parts.group.param_names = parts.param_names
        GroupParts(parts.group).collect_arrays()
        record_of(module).reset()
    events.fixed("label taken for a weight", f"Only a loss reads {', '.join(map(repr, names))}, so it is a label.")


def warn_of_training_without_labels(module: Module) -> None:
    """A predictor can do without such a label, but a step towards its zeros is hardly meant."""
    family, parts = family_of(module), ModuleParts(module)
    bound = {each.name for each in parts.label_shapes or ()}
    absent = [name for name in parts.label_names if name in family.found_labels and name not in bound]
    if absent:
        message = f"The graph reads {absent} as labels, but the batch has no values for them, so it trains on zeros."
        remedy = "List them in label_names, and give them in every batch."
        events.emit(events.Notice(events.WARN, "label never given", message, remedy, ShapeError), family.warned)
