"""What a program trains, and on what, as plain data."""

import functools
import zlib
from typing import NamedTuple

import numpy as np

WIDTH, WORDS, DEFAULT_LENGTH = 3, 4, 5
LEARNING_RATE, NORM_EPSILON, NORM_MOMENTUM = 0.05, 0.1, 0.9
OPTIMIZERS = {
    "sgd": {"momentum": 0.9, "wd": 0.01},
    "nag": {"momentum": 0.5},
    "adam": {"epsilon": 1e-2},  # or rounding in a gradient near zero would become a whole step
}
# The last layers that each head adds up. The default bucket has both.
HEADS = {"both": ["left", "right"], "left": ["left"], "right": ["right"], "swapped": ["right", "left"]}


class Feed(NamedTuple):
    """A batch. Its `form` is a way to write it that stock accepts, or a flaw that mxfix has to see through."""

    seed: int
    rows: int
    length: int
    head: str = "both"
    form: str = "plain"
    pad: int = 0


class Model(NamedTuple):
    """A small recurrent network. The defaults are the simplest, toward which a failing program is shrunk."""

    kind: str = "pooled"  # or "unrolled", "buckets", "chain", or "shared" for two Modules on one set of weights
    layout: str = "NTC"
    dtype: str = "float32"
    devices: int = 1
    optimizer: str = "sgd"
    kvstore: object = None
    keys: str = "length"  # or "tuple" or "string", which also name a head
    evicts: bool = False
    subclass: bool = False
    more_inputs: bool = False
    sparse: bool = False
    states: bool = False
    batch_norm: bool = False
    dropout: bool = False

    @property
    def is_unrolled(self):
        return self.kind in ("unrolled", "buckets")

    @property
    def sums_gradients(self):
        """MXNet makes no kvstore for one device."""
        return self.devices > 1 and self.kvstore is not None

    def key(self, length, head):
        return {"length": length, "tuple": (head, length), "string": f"{head}-{length}"}[self.keys]

    def length_and_head(self, key):
        head, length = ("both", key) if self.keys == "length" else key if self.keys == "tuple" else key.split("-")
        return int(length), head

    def input_shapes(self, rows, length):
        shapes = {"data": (rows, length, WIDTH) if self.layout == "NTC" else (length, rows, WIDTH)}
        shapes.update({"gain": (rows, WIDTH), "shift": (rows, WIDTH)} if self.more_inputs else {})
        shapes.update({"word": (rows,)} if self.sparse else {})
        return shapes

    def inputs(self, feed):
        shapes = self.input_shapes(feed.rows, feed.length)
        values = {name: drawn(feed.seed, name, shape) for name, shape in shapes.items()}
        if self.sparse:
            values["word"] = np.floor(np.abs(values["word"]) * WORDS)
        return values

    def label(self, feed):
        return drawn(feed.seed, "label", (feed.rows, 1))

    def weights(self, seed, partial=False):
        shapes = {"cell_weight": (WIDTH, WIDTH)}
        if not partial:
            shapes.update({"table_weight": (WORDS, WIDTH)} if self.sparse else {})
            shapes.update({"norm_gamma": (WIDTH,), "norm_beta": (WIDTH,)} if self.batch_norm else {})
            shapes.update(left_weight=(1, WIDTH), left_bias=(1,), right_weight=(1, WIDTH), right_bias=(1,))
        return {name: drawn(seed, name, shape) for name, shape in shapes.items()}

    def statistics(self, seed, partial=False):
        names = ["norm_moving_mean", "norm_moving_var"] if self.batch_norm and not partial else []
        return {name: np.abs(drawn(seed, name, (WIDTH,))) for name in names}


@functools.lru_cache(maxsize=4096)
def drawn(seed, name, shape):
    """Exact in float32, and never to be written to."""
    generator = np.random.RandomState(zlib.crc32(f"{name}{seed}".encode()))
    return generator.uniform(-1, 1, shape).astype("float32").astype("float64")
