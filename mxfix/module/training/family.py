"""What the modules that share weights have in common, and each one's part in it."""

from __future__ import annotations

from mxfix.graph.model import Shape
from mxfix.host.optimizers import KVStore
from mxfix.host.types import ExecutorGroup, Module, NDArray
from mxfix.recent import Recent


class Family:
    def __init__(self) -> None:
        self.weights_version = 0
        # Weights that have moved on from the host's copy.
        self.stale_names: set[str] = set()
        # The weights are as a file had them: nothing has set or updated them since.
        self.weights_were_loaded = True
        # Weights that were set, and that the kvstore has yet to take.
        self.unsent_names: set[str] = set()
        self.kvstore: KVStore | None = None  # the latest that updates these weights
        # Weights that were set and cannot reach the kvstore, with the values that it holds.
        self.unreachable: dict[str, NDArray] = {}
        # The optimizer's float32 copies of half-precision weights that may have been set, each with its weight.
        self.master_copies: dict[int, tuple[NDArray, NDArray]] = {}
        # Labels that the program did not list.
        self.found_labels: set[str] = set()
        # One array for each state name, device and shape.
        self.states: Recent[NDArray] = Recent(1024)
        self.warned: dict[str, set[str]] = {}

    def weights_changed(self) -> None:
        self.weights_version += 1

    def take_states(self, group: ExecutorGroup) -> None:
        """The values are in this group's arrays, whichever were known before."""
        for key, array in state_arrays(group).items():
            self.states.add(key, array)


class Share:
    """One Module's part in its family."""

    def __init__(self) -> None:
        self.family = Family()
        self.is_bucket = False
        self.takes_labels = True  # False in a SequentialModule without `take_labels`
        # The names behind the optimizer's indices, when they are another module's.
        self.slots: list[str] | None = None


def share_of(module: Module) -> Share:
    if "_mxfix_share" not in vars(module):
        module._mxfix_share = Share()
    return module._mxfix_share


def family_of(module: Module) -> Family:
    return share_of(module).family


def state_arrays(group: ExecutorGroup) -> dict[tuple[str, int, Shape, type], NDArray]:
    return {
        (name, device, array.shape, array.dtype): array
        for name, arrays in zip(group.state_names, group.state_arrays)
        for device, array in enumerate(arrays)
    }
