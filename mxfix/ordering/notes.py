"""What is known of the order of an executor's inputs."""

from __future__ import annotations

from mxfix.host.types import Executor


class OrderNotes:
    def __init__(self) -> None:
        self.compiled_inputs: list[str] | None = None
        # Where variables share a name: the arguments and auxiliary states as C++ knows them, and their true names.
        self.distinct_names: tuple[list[str], list[str]] | None = None
        self.renamed: dict[str, str] = {}


def order_of(executor: Executor) -> OrderNotes:
    if not hasattr(executor, "_mxfix_order"):
        executor._mxfix_order = OrderNotes()
    return executor._mxfix_order
