"""Checkpoints of a BucketingModule whose keys are not all integers, or whose layers have no names."""

from __future__ import annotations

import numbers
from types import SimpleNamespace
from typing import Any, Callable, Hashable
from urllib.parse import quote

from mxfix.bucketing.pool import bucket_symbols
from mxfix.host import mx
from mxfix.training import files
from mxfix.undo import Temporarily

FORMAT = "mxfix bucket keys"
_DEEPEST_KEY = 16


class _Label(int):
    """MXNet stores a key as an integer, and prints it into a file name."""

    text = ""

    def __str__(self) -> str:
        return self.text


def _plain(key: Any, depth: int = 0) -> Any:
    """A key in Python's own types; a tuple comes back from JSON as a list."""
    if isinstance(key, (tuple, list)) and depth < _DEEPEST_KEY:
        return tuple(_plain(part, depth + 1) for part in key)
    if key is None or type(key) in (str, bool):
        return key
    if isinstance(key, numbers.Real):
        return int(key) if isinstance(key, numbers.Integral) else float(key)
    raise files.refusal(f"The bucket key {key!r} cannot be stored.", "Use numbers, strings, or tuples of them.")


def _file_part(key: Any) -> str:
    return quote(str(_plain(key)), safe="(), '")


def save(original: Callable[..., None], module: Any, prefix: Any, *args: Any, **kwargs: Any) -> None:
    symbols = bucket_symbols(module)
    keys = [_plain(key) for key in symbols]
    integers = all(type(key) is int and abs(key) < 2**31 for key in keys)
    labelled = {}
    for position, (key, symbol) in enumerate(zip(keys, symbols.values())):
        label = _Label(key if integers else position)
        label.text = _file_part(key)
        labelled[label] = SimpleNamespace(symbol=symbol)
    if len({str(label) for label in labelled}) < len(labelled):
        raise files.refusal(f"Two of the bucket keys {keys} would get the same file name.", "Rename one of them.")
    params = module.get_params()
    # The graphs that are bound, not new ones: sym_gen would number unnamed layers otherwise.
    handed = Temporarily(
        module,
        _buckets=labelled,
        _sym_gen=lambda label: (labelled[label].symbol, None, None),
        get_params=lambda: params,
    )
    with files.staged(prefix) as staged:
        with handed:
            original(staged, *args, **kwargs)
        if not integers:
            files.write_companion(f"{staged}.buckets", FORMAT, {"keys": keys})


def _stored_keys(prefix: Any, default_key: Hashable) -> list[Any]:
    path = f"{prefix}.buckets"
    rows = mx.nd.load(path)[0].asnumpy().tolist()
    companion = files.read_companion(path, FORMAT)
    if companion is not None and not isinstance(companion.get("keys"), list):
        raise files.refusal(f"{path}.json lists no keys.", "Restore it.")
    keys = [_plain(key) for key in (companion["keys"] if companion else rows)]
    if default_key not in keys:
        remedy = f"Pass the default key that it was saved with, and keep {path}.json, if there was one, beside it."
        raise files.refusal(f"{path} has the keys {keys}, and not the default key {default_key!r}.", remedy)
    if hasattr(default_key, "_fields"):
        return [type(default_key)(*key) for key in keys]
    return keys


def load(prefix: Any, epoch: int, sym_gen: Any, default_key: Hashable, options: dict[str, Any]) -> Any:
    keys = _stored_keys(prefix, default_key)
    symbols = {key: mx.sym.load(f"{prefix}-{_file_part(key)}-symbol.json") for key in keys}
    arg_params, aux_params = mx.model.load_params(prefix, epoch)
    module = mx.mod.BucketingModule(sym_gen, default_key, **options)
    for key, symbol in symbols.items():
        generated, data_names, label_names = module._call_sym_gen(key)
        # Stock saves graphs whose unnamed layers are numbered otherwise than its weights.
        weights = set(symbol.list_inputs()) - {*(data_names or ()), *(label_names or ()), *module._state_names}
        if not weights <= {*arg_params, *aux_params}:
            symbol = generated
        fixed = [name for name in module._fixed_param_names if name in symbol.list_arguments()]
        module._buckets[key] = mx.mod.Module(symbol, data_names, label_names, **{**options, "fixed_param_names": fixed})
    default = module._curr_module = module._buckets[default_key]
    default._arg_params, default._aux_params = arg_params, aux_params
    default.params_initialized = module.params_initialized = True
    return module
