"""Command-line flags as truth values, and the platform's name."""

from sysconfig import get_platform

__all__ = ["get_platform", "strtobool"]

_TRUTH = {
    **dict.fromkeys(["y", "yes", "t", "true", "on", "1"], 1),
    **dict.fromkeys(["n", "no", "f", "false", "off", "0"], 0),
}


def strtobool(val: str) -> int:
    if val.lower() not in _TRUTH:
        raise ValueError(f"invalid truth value {val.lower()!r}")
    return _TRUTH[val.lower()]
