"""Drop-in patches for MXNet 1.x. Import this before MXNet; nothing else is needed."""

from importlib import import_module as _import_module
from os.path import abspath as _abspath
from typing import TYPE_CHECKING, Any

# Most modules load at their first use, perhaps after a `chdir`, and Python 3.7 leaves this path relative.
__path__[:] = map(_abspath, __path__)

from mxfix import patching as _patching
from mxfix.errors import (
    BucketError,
    CheckpointError,
    ExportError,
    GraphError,
    MxfixError,
    MxfixWarning,
    ShapeError,
    UnrollError,
)
from mxfix.events import Event
from mxfix.patching import disable, disabled, enable, status
from mxfix.patching import hook as _hook
from mxfix.settings import configure, strict

if TYPE_CHECKING:
    from mxfix.compat.legacy import legacy
    from mxfix.data.bucket_lengths import suggest_buckets
    from mxfix.data.sequence_iter import SequenceIter
    from mxfix.module.bucketing.pool import limit_buckets, set_key_rule
    from mxfix.reporting import report
    from mxfix.subgraphs.ordering.loading import subgraph_order
    from mxfix.tools.predictor import Predictor
    from mxfix.transforms.fuse.fusing import fuse
    from mxfix.transforms.unroll import unroll

__version__ = "0.3.0"

__all__ = [
    "BucketError",
    "CheckpointError",
    "Event",
    "ExportError",
    "GraphError",
    "MxfixError",
    "MxfixWarning",
    "Predictor",
    "SequenceIter",
    "ShapeError",
    "UnrollError",
    "configure",
    "disable",
    "disabled",
    "enable",
    "fuse",
    "legacy",
    "limit_buckets",
    "report",
    "set_key_rule",
    "status",
    "strict",
    "subgraph_order",
    "suggest_buckets",
    "unroll",
]

# Loaded on first use, to keep `import mxfix` quick.
_LAZY = {
    "fuse": "mxfix.transforms.fuse.fusing",
    "Predictor": "mxfix.tools.predictor",
    "legacy": "mxfix.compat.legacy",
    "SequenceIter": "mxfix.data.sequence_iter",
    "limit_buckets": "mxfix.module.bucketing.pool",
    "report": "mxfix.reporting",
    "set_key_rule": "mxfix.module.bucketing.pool",
    "subgraph_order": "mxfix.subgraphs.ordering.loading",
    "suggest_buckets": "mxfix.data.bucket_lengths",
    "unroll": "mxfix.transforms.unroll",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module 'mxfix' has no attribute {name!r}")
        return getattr(_import_module(_LAZY[name]), name)

    def __dir__() -> Any:
        return sorted({*globals(), *_LAZY})


_patching.load_wrappers_with(lambda: _import_module("mxfix.patches"))
_hook.arm()
