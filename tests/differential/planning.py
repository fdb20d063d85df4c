"""From a seed to a program.

A program is a list of moves, each with a seed of its own, and a move that makes no sense where it stands is skipped.
So any move can be left out, which is how a failing program is shrunk.
"""

import random
from typing import NamedTuple

from models import VERSION

from differential.model import DEFAULT_LENGTH, HEADS, OPTIMIZERS, Feed, Model
from mxfix.settings import SWITCHABLE

ROWS, LENGTHS, MOST_MOVES = [4, 2, 3, 6], [DEFAULT_LENGTH, 4, 7], 9
MOVES = [
    *["forward", "train"] * 3,
    *["backward", "update"] * 2,
    *["forward_steadily", "move", "prepare", "rebind", "set_params", "get_params", "save", "load"],
    *["fit", "fit_afresh", "score", "predict", "through_partner", "through_partner", "bad_batch", "switch_groups"],
]


class Program(NamedTuple):
    valid: bool  # stock MXNet gets all of it right
    model: Model
    moves: list

    def steps(self):
        planner = Planner(self.model, self.valid)
        for name, seed in self.moves:
            planner.random.seed(seed)
            getattr(planner, name)()
        return planner.steps


def program(seed):
    draw, valid = random.Random(seed), seed % 2 == 0
    kind = draw.choice(["buckets", "buckets", "pooled", "unrolled", "chain", "shared"])
    flags = {name: draw.random() < 0.3 for name, default in Model._field_defaults.items() if default is False}
    model = Model(
        kind,
        layout=draw.choice(["NTC", "TNC"]),
        dtype="float32" if kind == "chain" else draw.choice(["float32", "float32", "float64"]),
        devices=draw.choice([1, 1, 2]),
        optimizer=draw.choice(sorted(OPTIMIZERS) if VERSION >= (1, 3) else ["adam", "sgd"]),  # 1.1 runs NAG as SGD
        kvstore=draw.choice(["local", None]),
        keys=draw.choice(["length", "tuple", "string"]) if kind == "buckets" else "length",
        **flags,
    )
    # Each device's copy of a sparse weight is up to date only after a pull, which the reference does not model.
    can_be_sparse = VERSION >= (1, 3) and model.optimizer != "nag" and (valid or not model.sums_gradients)
    model = model._replace(
        evicts=model.evicts and kind == "buckets",
        states=model.states and kind not in ("chain", "shared"),
        sparse=model.sparse and can_be_sparse and kind != "chain" and model.dtype == "float32",
        dropout=model.dropout and valid,  # the reference cannot draw MXNet's masks
    )
    names = ["start", *draw.choices(MOVES, k=draw.randint(2, MOST_MOVES)), "get_params"]
    return Program(valid, model, [(name, draw.getrandbits(32)) for name in names])


def simpler(program):
    """Each program that is one move or one feature short of this one."""
    for position in reversed(range(1, len(program.moves))):
        yield program._replace(moves=program.moves[:position] + program.moves[position + 1 :])
    for name, default in Model._field_defaults.items():
        if name != "kind" and getattr(program.model, name) != default:
            yield program._replace(model=program.model._replace(**{name: default}))


class Planner:
    """`careful` steps are those that stock MXNet gets right. With any group off, only those are taken."""

    def __init__(self, model, valid):
        self.model, self.valid, self.random, self.steps = model, valid, random.Random(), []
        self.all_groups, self.saved = True, None
        self.has_buckets, self.is_chain = model.kind == "buckets", model.kind == "chain"

    @property
    def careful(self):
        return self.valid or not self.all_groups

    def do(self, *step):
        self.steps.append(step)

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def seed(self):
        return self.random.randrange(8)

    def bound(self, rows, trains=True):
        self.rows, self.length, self.head, self.trains = rows, DEFAULT_LENGTH, "both", trains
        self.can_go_backward = self.has_outputs = self.statistics_moved = False
        self.rows_of_bucket = {(DEFAULT_LENGTH, "both"): rows}

    def renewed(self, rows):
        self.bound(rows)
        self.state, self.has_gradients = 0, False
        # New weights that a kvstore, or a partner's module, learns of only if mxfix stays on until the next update.
        self.owes_weights = False

    def set_state(self, value):
        self.state = value
        self.do("set_states", value)

    def any_shape(self):
        """Stock files optimizer state by position, so it needs each bucket's weights to start as the default's do."""
        heads = ["both"] if self.model.keys == "length" else ["both", "left"] if self.careful else sorted(HEADS)
        return self.random.choice(ROWS), self.random.choice(LENGTHS), self.random.choice(heads)

    def enter(self, rows, length, head):
        """Stock cannot unroll, or change the shape of a state or a labelled chain. mxfix needs the state cleared."""
        if self.careful and self.model.states:
            rows = self.rows_of_bucket.get((length, head), self.rows) if self.has_buckets else self.rows
        if self.careful and self.model.kind == "unrolled":
            rows, length = rows if self.valid else self.rows, self.length
        if self.careful and self.is_chain:
            rows, length = self.rows, self.length
        if self.model.states and (self.careful or rows != self.rows):
            self.set_state(0)
        self.has_gradients &= head == self.head
        self.rows, self.length, self.head = rows, length, head
        self.rows_of_bucket[length, head] = rows
        self.can_go_backward = self.has_outputs = False
        return rows, length, head

    def feed(self, shape=None, *, labelled=True, alone=True):
        before = self.rows, self.length, self.head
        shape = self.enter(*(shape or self.any_shape()))
        casts = self.model.devices == 1 or self.model.layout == "NTC"  # MXNet cannot slice along time and cast
        forms = ["plain", "any object", "tuples", *(["other dtype"] if casts else [])]
        if not self.careful:
            # Ahead of a subclass's `forward` the description has to be believed, and may then fit several heads.
            forms += [] if self.model.subclass and self.model.keys != "length" else ["stale description"]
            forms += ["no description", *([] if labelled else ["no label"])]
            forms += ["no key"] if self.model.keys == "length" else []
            # Another head at the default's length could mean the default bucket too, and is rightly refused.
            forms += ["wrong key"] if self.head == "both" or self.length != DEFAULT_LENGTH else []
        if shape == before and alone and not self.is_chain:  # on a change of shape, the batch's order would be bound
            forms += ["surplus label", *(["inputs swapped"] * 4 if self.model.more_inputs and not self.careful else [])]
        splits = self.model.devices == 2 and self.model.layout == "NTC" and shape[0] % 2 == 0 and VERSION >= (1, 3)
        if splits and alone and shape == before and not (self.has_buckets or self.is_chain):
            forms += ["one for each device"] * 2
        return Feed(self.seed(), *shape, self.random.choice(forms))

    def feeds(self, *, labelled=True):
        """Nothing can clear a state between the batches of an iterator."""
        first = self.feed(labelled=labelled, alone=False)
        if self.model.states:
            return [first, first._replace(seed=self.seed())]
        return [first, *(self.feed(labelled=labelled, alone=False) for _ in range(self.random.randrange(3)))]

    def reach_all_weights(self):
        """Stock reads and writes only the weights of the current bucket."""
        if self.careful and self.head != "both":
            self.move((self.rows, self.length, "both"))

    # The moves.

    def start(self):
        if self.valid and self.chance():
            self.switch_groups(trains=True)
        rows = self.random.choice(ROWS)
        self.do("start", rows, None if self.valid and self.chance() else self.seed())
        self.renewed(rows)

    def switch_groups(self, trains=False):
        if trains or (self.trains and not self.owes_weights):
            share = self.random.choice([0, 0.5, 0.8]) if self.all_groups else 1
            groups = [group for group in sorted(SWITCHABLE) if self.chance(share)]
            if self.steps and self.head not in ("both", "left"):
                self.move((self.rows, self.length, "both"))
            self.all_groups = len(groups) == len(SWITCHABLE)
            self.do("only_groups", groups)

    def forward(self, is_train=None):
        is_train = self.trains and self.chance() if is_train is None else is_train
        shape = (self.rows, self.length, self.head) if self.chance(0.3) else None
        self.do("forward", self.feed(shape, labelled=is_train), is_train)
        self.can_go_backward, self.has_outputs = is_train, True
        self.statistics_moved |= is_train and self.model.batch_norm
        if self.model.batch_norm and not self.valid:  # builds differ in which pass moves the statistics
            self.backward()

    def forward_steadily(self):
        feed = self.feed((self.rows, self.length, self.head))
        self.do("forward", feed, False)
        if self.model.states:
            self.set_state(self.random.choice([0.5, -1]))
        for _ in range(self.random.randint(1, 3)):
            self.do("forward", feed._replace(seed=self.seed()), False)

    def backward(self):
        if self.can_go_backward:
            self.do("backward")
            self.can_go_backward, self.has_gradients = False, True

    def update(self):
        if self.trains and self.has_gradients:
            self.do("update")
            self.can_go_backward = self.has_gradients = self.statistics_moved = False
            self.owes_weights &= self.head != "both"

    def train(self):
        if self.trains:
            self.forward(is_train=True)
            self.backward()
            self.update()

    def through_partner(self):
        """On stock, a module does not hear of updates that its partner makes."""
        if self.model.kind == "shared" and not (self.model.sparse and self.model.sums_gradients):
            trains = self.trains and not self.careful and self.chance()
            self.do("through_partner", Feed(self.seed(), *self.any_shape()), trains)
            self.can_go_backward = self.has_outputs = False  # the two share their memory
            self.has_gradients &= not trains
            self.owes_weights |= trains

    def fit(self):
        if self.trains:
            feeds = self.training_feeds()
            self.do("fit", feeds, self.feeds() if not self.model.states and self.chance() else ())

    def training_feeds(self):
        feeds = self.feeds()
        if self.careful and self.head != "both":  # the epoch ends with `get_params`
            feeds = feeds[:0] if self.model.states else feeds
            feeds.append(self.feed((self.rows, self.length, "both"), alone=False))
        self.has_gradients = self.statistics_moved = False
        return feeds

    def fit_afresh(self):
        if not self.is_chain:  # `fit` gives each module of a chain all the weights, which it rejects
            rows, earlier_steps = self.random.choice(ROWS), len(self.steps)
            self.renewed(rows)
            first = Feed(self.seed(), rows, DEFAULT_LENGTH)
            feeds = [first] if self.model.states else [first, *self.training_feeds()]
            del self.steps[earlier_steps:]
            self.do("fit_afresh", self.seed(), feeds)

    def score(self):
        self.do("score", self.feeds())

    def predict(self):
        *feeds, last = self.feeds(labelled=False)
        self.do("predict", [*feeds, last._replace(pad=self.random.randrange(2))])

    def prepare(self):
        """It opens the next batch's bucket, and must leave the current outputs alone."""
        rows, length, head = self.any_shape()
        rows = self.rows if self.model.states else rows
        if self.has_buckets:
            rows = self.rows_of_bucket.setdefault((length, head), rows)
        self.do("prepare", Feed(self.seed(), rows, length, head))
        if self.has_outputs:
            self.do("get_outputs")

    def move(self, shape=None):
        rows, length, head = shape or self.any_shape()
        if self.has_buckets:  # a bound bucket stays as it is
            rows = self.rows_of_bucket.get((length, head), rows)
        if not self.is_chain:
            self.do("move_to", *self.enter(rows, length, head))
            self.has_gradients &= not self.careful

    def rebind(self, rows=None, trains=None):
        if self.statistics_moved:  # until the next update MXNet does not count them as changed
            return
        rows = rows or self.random.choice(ROWS)
        trains = (self.chance() or not self.all_groups) if trains is None else trains
        if self.careful:
            self.get_params()
        self.do("bind", rows, trains)
        self.state, self.has_gradients = 0, False
        self.bound(rows, trains)
        if self.careful and trains:
            self.do("init_optimizer")

    def set_params(self):
        if self.careful and self.statistics_moved:
            return
        if self.model.sparse and self.model.sums_gradients:  # they cannot reach the kvstore, and mxfix refuses
            return
        self.reach_all_weights()
        self.owes_weights |= self.model.sums_gradients and not self.careful
        self.do("set_params", self.seed(), not self.is_chain and self.chance())
        self.can_go_backward = False
        # On stock, neither a kvstore nor a fused predictor hears of new weights.
        if self.careful and (not self.trains or self.model.sums_gradients):
            self.rebind(self.rows, self.trains)

    def get_params(self):
        self.reach_all_weights()
        self.do("get_params")

    def save(self):
        if not self.statistics_moved and not self.is_chain:
            self.reach_all_weights()
            self.saved = "weights" if self.careful else "all"
            self.do("save", self.saved == "all")

    def load(self):
        if self.saved:
            rows = self.random.choice(ROWS)
            self.do("load", rows, self.saved == "all" and not self.careful)
            self.renewed(rows)

    def bad_batch(self):
        if self.careful:
            return
        feed = Feed(0, self.rows, self.random.choice(LENGTHS), self.head)
        faults = [feed._replace(form="wrong width")]
        faults += [feed._replace(form="wrong label rows")] if self.trains else []  # in inference stock reads the first
        faults += [feed._replace(rows=1)] if self.model.devices > 1 else []
        reshapes = not (self.has_buckets or self.is_chain) and self.chance()
        faults += [feed._replace(rows=self.rows + 1, length=self.length)] if self.state and not reshapes else []
        fault = self.random.choice(faults)
        self.do("bad_batch", fault, reshapes, self.trains)
        if self.model.subclass and fault.form == "wrong label rows":
            # Behind an override the forward pass runs, as on stock, and only the backward pass is refused.
            self.can_go_backward = self.has_outputs = False
