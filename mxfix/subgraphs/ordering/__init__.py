"""Input order across partitioning, loading and control flow."""

from typing import TYPE_CHECKING

from mxfix.lazy import modules_on_first_use

if TYPE_CHECKING:
    from mxfix.subgraphs.ordering import binding, bodies, cached, calls, compiled, loading, notes, partition, ranks
else:
    __getattr__ = modules_on_first_use(__name__)
