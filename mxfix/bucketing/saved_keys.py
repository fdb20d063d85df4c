"""The keys of a bucketed checkpoint, and the names of its graph files."""

from __future__ import annotations

import numbers
import os
from typing import Hashable
from urllib.parse import quote

from mxfix.host import mx
from mxfix.training import companions, files, formats

FORMAT = "mxfix bucket keys"
SUFFIX = ".buckets"
_DEEPEST_KEY = 16


def plain(key: object, depth: int = 0) -> Hashable:
    """A key in Python's own types; a tuple comes back from JSON as a list. Raises TypeError if there is none."""
    if isinstance(key, (tuple, list)) and depth < _DEEPEST_KEY:
        return tuple(plain(part, depth + 1) for part in key)
    if key is None or isinstance(key, bool):
        return key
    if isinstance(key, str):
        return str.__str__(key)
    if isinstance(key, numbers.Real):
        return int(key) if isinstance(key, numbers.Integral) else float(key)
    raise TypeError(f"{key!r} is not a number, a string or a tuple of them")


def fit_an_array(keys: list[Hashable]) -> bool:
    """MXNet's file is an array of 32-bit integers, so it can hold those, or tuples of them that have one length."""
    rows = [key if isinstance(key, tuple) else (key,) for key in keys]
    forms = {(isinstance(key, tuple), len(row)) for key, row in zip(keys, rows)}
    return len(forms) == 1 and all(row and all(type(n) is int and abs(n) < 2**31 for n in row) for row in rows)


def in_file_name(key: Hashable) -> str:
    return quote(str(plain(key)), safe="(), '")


def graph_suffix(key: Hashable) -> str:
    return f"-{in_file_name(key)}-symbol.json"


def graph_file(prefix: str, key: Hashable) -> str:
    """Stock prints a named tuple with its fields."""
    ours, stocks = prefix + graph_suffix(key), f"{prefix}-{key}-symbol.json"
    return stocks if isinstance(key, tuple) and not os.path.exists(ours) and os.path.exists(stocks) else ours


def graph_files(prefix: files.FileName) -> dict[Hashable, str]:
    """Each key that the checkpoint lists, with its graph's file, which may be absent. Empty if it has no buckets."""
    prefix = os.fspath(prefix)
    if not os.path.exists(prefix + SUFFIX):
        return {}
    return {key: graph_file(prefix, key) for key in listed_keys(prefix)}


def listed_keys(prefix: str) -> list[Hashable]:
    path = prefix + SUFFIX
    formats.check_arrays(path)
    arrays = mx.nd.load(path)
    if not isinstance(arrays, list) or not arrays:
        raise files.refusal(f"{path} is not a list of bucket keys.", "Restore it.", LookupError)
    companion = companions.read(path, FORMAT)
    if companion is None:
        return [plain(row) for row in arrays[0].asnumpy().astype("int32").tolist()]
    keys = companion.fields.get("keys")
    if not isinstance(keys, list) or not keys:
        raise companion.damaged("it lists no keys")
    try:
        return [plain(key) for key in keys]
    except TypeError as error:
        raise companion.damaged(str(error)) from None
