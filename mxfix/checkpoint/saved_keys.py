"""The keys of a bucketed checkpoint, and the names of its graph files."""

from __future__ import annotations

import glob
import numbers
import os
import re
from typing import Any, Hashable
from urllib.parse import quote

from mxfix.checkpoint import files, formats, trailers
from mxfix.host import mx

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


def stock_can_store(keys: list[Hashable]) -> bool:
    """Stock also stores keys such as 2.5 and "5", as the integers that NumPy makes of them."""
    import numpy

    try:
        sizes = abs(numpy.array(keys, dtype="float64"))
        return bool(sizes.size and (sizes < 2**31).all() and numpy.array(keys, dtype="int32").size)
    except (TypeError, ValueError, OverflowError):
        return False


def in_file_name(key: Hashable) -> str:
    return quote(str(plain(key)), safe="(), '")


def graph_file(prefix: str, key: Hashable) -> str:
    """The newest file that can be the key's. Stock quotes nothing, and prints a named tuple with its fields."""
    unquoted = str(plain(key))
    # With a percent sign it could be another key's quoted name, and stock stores no such key.
    texts = [in_file_name(key), *([] if "/" in unquoted or "%" in unquoted else [unquoted])]
    names = [f"{prefix}-{text}-symbol.json" for text in texts]
    if isinstance(key, tuple):
        fields = ", ".join(rf"\w+={re.escape(repr(plain(part)))}" for part in key)
        named = re.compile(rf"-\w+\({fields}\)-symbol\.json")
        names += [name for name in glob.glob(glob.escape(prefix) + "-*=*") if named.fullmatch(name[len(prefix) :])]
    return max(filter(os.path.exists, names), key=os.path.getmtime, default=names[0])


def graph_files(prefix: files.FileName) -> dict[Hashable, str]:
    """Each key that the checkpoint lists, with its graph's file, which may be absent. Empty if it has no buckets."""
    prefix = os.fspath(prefix)
    if not os.path.exists(prefix + SUFFIX):
        return {}
    return {key: graph_file(prefix, key) for key in listed_keys(prefix)}


def listed_keys(prefix: str) -> list[Hashable]:
    stored = stored_keys(prefix)
    return trailers.read(prefix + SUFFIX, FORMAT, _keys_in) or stored


def stored_keys(prefix: str) -> list[Hashable]:
    """The integers in MXNet's own array, which are all that stock reads."""
    path = prefix + SUFFIX
    formats.check_arrays(path)
    arrays = mx.nd.load(path)
    if not isinstance(arrays, list) or not arrays:
        raise files.refusal(f"{path} is not a list of bucket keys.", "Restore it.", LookupError)
    return [plain(row) for row in arrays[0].asnumpy().astype("int32").tolist()]


def _keys_in(fields: dict[str, Any]) -> list[Hashable]:
    if not isinstance(fields["keys"], list) or not fields["keys"]:
        raise ValueError("it lists no keys")
    return [plain(key) for key in fields["keys"]]
