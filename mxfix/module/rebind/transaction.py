"""All that a bind may change, so that a failed or interrupted one changes nothing."""

from __future__ import annotations

from typing import Any

from mxfix.host import mx
from mxfix.host.modules import BucketingParts, SequentialParts, group_of
from mxfix.host.types import Module
from mxfix.undo import Rollback


def transaction(module: Module) -> Rollback:
    """If the `with` block is left by an exception, the module, of any class, is put back as it was."""
    return Rollback(*_holders(module))


def _holders(module: Module) -> list[Any]:
    holders: list[Any] = [vars(module)]
    if "_mxfix" in vars(module):
        holders += module._mxfix.guarded()
    if isinstance(module, mx.mod.Module):
        group = group_of(module)
        return holders if group is None else [*holders, vars(group), group.execs]
    if isinstance(module, mx.mod.BucketingModule):
        parts = BucketingParts(module)
        # Any other bucket is either untouched or bound in a transaction of its own.
        default = parts.buckets.get(parts.default_key)
        holders += [parts.buckets, *([] if default is None else _holders(default))]
    elif isinstance(module, mx.mod.SequentialModule):
        holders += [holder for inner in SequentialParts(module).modules for holder in _holders(inner)]
    return holders
