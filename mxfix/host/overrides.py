"""Tells MXNet's own methods from a program's."""

from __future__ import annotations

from mxfix.host import mx


def runs_users_code(owner: object, *methods: str) -> bool:
    """Whether any of these methods comes from a subclass, was set on the instance, or is no function at all."""
    for name in methods:
        namespace = getattr(getattr(owner, name, None), "__globals__", {})
        if str(namespace.get("__name__")).partition(".")[0] not in ("mxnet", "mxfix"):
            return True
    return False


def arrays_are_saved_by_users_code() -> bool:
    """Whether the program has replaced `mx.nd.save`, through which MXNet writes every file of weights."""
    return runs_users_code(mx.nd, "save")
