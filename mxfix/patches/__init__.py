"""One file for each MXNet class or entry point. Importing this enters them in the table."""

from mxfix.patches import (  # noqa: F401
    base_module,
    bucketing_module,
    checkpoints,
    control_flow,
    executor,
    io,
    module,
    native,
    parameters,
    sequential_module,
    symbol,
)
