"""The words in which the table in `operators` describes an operator."""

from __future__ import annotations

import enum
from typing import Mapping, NamedTuple


class Action(enum.Enum):
    """What an operator does along the axes of its data, in inference."""

    UNKNOWN = enum.auto()
    # These leave every axis alone.
    COPY = enum.auto()
    ELEMENTWISE = enum.auto()
    BROADCAST = enum.auto()  # elementwise on two inputs, whose axes of size 1 are stretched
    EMBED = enum.auto()  # turns each id into a vector
    # These only move values.
    RESHAPE = enum.auto()  # keeps their order in memory
    TRANSPOSE = enum.auto()
    REVERSE = enum.auto()
    SLICE = enum.auto()  # between the bounds in its attributes
    CROP = enum.auto()  # to the shape of another input
    SPLIT = enum.auto()
    JOIN = enum.auto()
    EXPAND = enum.auto()  # stretches axes of size 1
    REPEAT = enum.auto()
    # These combine or choose among the values along an axis.
    REDUCE = enum.auto()
    NORMALISE = enum.auto()
    SORT = enum.auto()
    SLIDE = enum.auto()  # a window
    PRODUCT = enum.auto()  # of matrices
    PAD = enum.auto()
    RESIZE = enum.auto()
    GATHER = enum.auto()
    SEQUENCE = enum.auto()  # heeds the length of each row
    SCAN = enum.auto()  # carries a state from step to step
    LOSS = enum.auto()
    # These read no values.
    FILL = enum.auto()
    MEASURE = enum.auto()  # gives a shape, or positions


# Every value of the output is a value of an input.
REARRANGING = frozenset(
    Action[name] for name in ("RESHAPE", "TRANSPOSE", "REVERSE", "SLICE", "CROP", "SPLIT", "JOIN", "EXPAND", "REPEAT")
)


class Role(enum.Enum):
    """What an operator takes one of its inputs for."""

    DATA = enum.auto()
    WEIGHT = enum.auto()
    STATISTIC = enum.auto()  # a moving mean or variance, which training changes in place
    STATE = enum.auto()
    LABEL = enum.auto()
    LENGTHS = enum.auto()  # of each row's sequence
    INDEX = enum.auto()
    CONDITION = enum.auto()
    SHAPE = enum.auto()  # its values are not read


class Trait(enum.Enum):
    RANDOM = enum.auto()
    VARIADIC = enum.auto()  # it takes any number of inputs, such as one for each step
    LINEAR = enum.auto()  # a layer that multiplies its first input by its second
    BATCH_FIRST = enum.auto()  # it works on each index of axis 0 by itself
    CONVERTS = enum.auto()  # to another dtype
    MAKES_MASKS = enum.auto()  # as `ids != 0` does
    # MKLDNN may put an operator in its place that copies the weights at its first run.
    COPIES_WEIGHTS = enum.auto()
    # A loss that gives its own value, which cannot be computed without the label. Others give a prediction.
    GIVES_THE_LOSS = enum.auto()
    SUMS = enum.auto()  # or multiplies, so that its result grows with the axes that it works along
    GIVES_POSITIONS = enum.auto()  # or sizes
    GIVES_SHARES = enum.auto()  # which shrink as the axis that it works along grows
    SATURATES = enum.auto()  # its results keep within bounds
    READS_REGIONS = enum.auto()  # each row of its second input begins with the number of an image in the first
    RANKS = enum.auto()  # it puts the best detections first
    # For an operator whose action is unknown: it is right at any size, unless one of its numbers holds the old one.
    ANY_SIZE = enum.auto()
    ONLY_SETTINGS = enum.auto()  # its numbers are thresholds and the like, which no size would give
    NO_GRADIENT = enum.auto()
    ADDS_TO_GRADIENT = enum.auto()  # it heeds grad_req="add"; others may fail or overwrite
    SHARES_GRADIENT = enum.auto()  # it hands one array to all its inputs as their gradient
    REJECTS_INDEX_GRADIENT = enum.auto()  # it fails if asked for the gradient of its indices or labels


class OpInfo(NamedTuple):
    """One row of the table."""

    action: Action = Action.UNKNOWN
    traits: frozenset[Trait] = frozenset()
    inputs: tuple[Role, ...] = ()  # any further ones are data
    # Inputs, by position above, that are there only if an attribute has a value.
    optional: Mapping[int, tuple[str, str]] = {}
    # The attributes that name axes, with their defaults. None stands for all axes, or for no default.
    axes: Mapping[str, int | None] = {}
    sizes: tuple[str, ...] = ()  # the attributes that hold a size, a count, a bound or a window
    defaults: Mapping[str, str] = {}  # of other attributes, where the default is not off or zero
    # The function of two values that it applies, named as in `broadcast_add`. With `scalar`, one is that attribute.
    arithmetic: str = ""
    scalar: str = ""  # "right" for x - 1, "left" for 1 - x
    predicts: str = ""  # for a loss, the operator that gives its prediction
    # Its shape inference divides by these axes of its first input, so an empty one ends the process.
    divisors: tuple[int, ...] | str = ()
    onnx: str = ""  # the ONNX operator that does the same
    honours: tuple[str, ...] = ()  # the attributes that its ONNX converter heeds; any other has to be at its default

    @property
    def is_affine(self) -> bool:
        """Whether it computes a * x + b, with its scalar in a or b."""
        is_scaling = self.arithmetic == "mul" or (self.arithmetic, self.scalar) == ("div", "right")
        return bool(self.scalar) and (is_scaling or self.arithmetic in ("add", "sub"))

    @property
    def keeps_values(self) -> bool:
        """Whether it hands on the values of its inputs, rearranged or converted at most."""
        return self.action in REARRANGING or (self.action is Action.COPY and Trait.RANDOM not in self.traits)

    @property
    def reads_only_shapes(self) -> bool:
        return self.inputs == (Role.SHAPE,)

    @property
    def is_predicting_loss(self) -> bool:
        """Whether it gives a prediction, and reads its label only for the gradient."""
        return self.action is Action.LOSS and Role.LABEL in self.inputs and Trait.GIVES_THE_LOSS not in self.traits
