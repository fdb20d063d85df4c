"""The table of patches, and the machinery that applies and undoes them."""

from mxfix.patching.states import status
from mxfix.patching.switching import disable, disabled, enable, host_loaded, mode
from mxfix.patching.table import TABLE, adaptations, load_wrappers_with, patch

__all__ = [
    "TABLE",
    "adaptations",
    "disable",
    "disabled",
    "enable",
    "host_loaded",
    "load_wrappers_with",
    "mode",
    "patch",
    "status",
]
