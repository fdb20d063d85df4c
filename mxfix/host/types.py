"""Names for MXNet's objects. MXNet has no annotations, so each is Any to a type checker; the names are for readers."""

from typing import TYPE_CHECKING, Any, Callable, Dict

if TYPE_CHECKING:
    import numpy as np

Batch = Any  # anything with `.data`, or a list of those, one for each device
BucketingModule = Any
Context = Any
DataDesc = Any
DataIter = Any
Executor = Any
ExecutorGroup = Any
Metric = Any
Module = Any
Monitor = Any
NDArray = Any
Symbol = Any

Weights = Dict[str, NDArray]
Arrays = Dict[str, "np.ndarray"]  # as a request gives them

# One of MXNet's own methods, beneath our wrapper.
Method = Callable[..., Any]
