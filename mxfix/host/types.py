"""Names for MXNet's objects. MXNet has no annotations, so each is Any to a type checker; the names are for readers."""

from typing import Any, Callable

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

# One of MXNet's own methods, beneath our wrapper.
Method = Callable[..., Any]
