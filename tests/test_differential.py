"""Random programs under mxfix, against stock MXNet if they are valid, and against a reference if they are not.

Each program runs to its end before it is replayed, since switching mxfix off would empty the caches under test.
"""

import contextlib
import random
import tempfile
import warnings

import mxnet as mx
import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test
from models import close, refused
from programs import DEFAULT_LENGTH, OPTIMIZERS, WIDTH, Afresh, Model, OnModule

import mxfix

ROWS, LENGTHS, SEEDS = st.sampled_from([4, 2, 3, 6]), st.sampled_from([DEFAULT_LENGTH, 4, 7]), st.integers(0, 99)
FLAWS = st.sampled_from([None, "wrong key", "no key", "stale description", "no description", "no label"])
STEPS = 20


def models(valid):
    return st.builds(
        Model,
        kind=st.sampled_from(["buckets", "pooled", "unrolled"]),
        layout=st.sampled_from(["NTC", "TNC"]),
        dtype=st.sampled_from(["float32", "float64"]),
        devices=st.integers(1, 2),
        optimizer=st.sampled_from(sorted(OPTIMIZERS)),
        kvstore=st.sampled_from(["local", None]),
        states=st.booleans(),
        batch_norm=st.booleans(),
        dropout=st.booleans() if valid else st.just(False),  # the reference has random streams of its own
    )


def seed_everything():
    random.seed(1)
    np.random.seed(1)
    mx.random.seed(1)


class Program(RuleBasedStateMachine):
    """`careful` steps are those that stock MXNet gets right. A valid program takes no others."""

    def __init__(self, valid):
        super().__init__()
        self.valid, self.enabled, self.trace = valid, True, []
        self.cleanup = contextlib.ExitStack()
        self.folder = self.cleanup.enter_context(tempfile.TemporaryDirectory())
        self.cleanup.callback(mxfix.enable)

    @property
    def careful(self):
        return self.valid or not self.enabled

    def do(self, name, *arguments):
        seen = getattr(self.subject, name)(*arguments)
        self.trace.append((name, arguments, (seen or []) + self.subject.held()))

    @initialize(data=st.data(), rows=ROWS)
    def start(self, data, rows):
        self.model = data.draw(models(self.valid))
        seed_everything()
        self.subject, self.saved = OnModule(self.model, self.folder), None
        self.do("bind", rows, True)
        if not self.model.dropout:
            self.do("set_params", 0, False)
        self.do("init_optimizer")
        self.bound(rows, trains=True)
        self.state, self.has_gradients = 0, False

    def bound(self, rows, trains):
        self.rows, self.length, self.trains = rows, DEFAULT_LENGTH, trains
        self.can_go_backward = self.statistics_moved = False
        self.rows_of_bucket = {DEFAULT_LENGTH: rows}

    def next_shape(self, rows, length):
        """Stock cannot change a state's shape, or unroll. Under mxfix a state must be cleared first."""
        if self.careful and self.model.states:
            rows = self.rows_of_bucket.get(length, self.rows) if self.model.kind == "buckets" else self.rows
        if self.careful and self.model.kind == "unrolled":
            rows, length = rows if self.valid else self.rows, self.length
        if self.model.states and (self.careful or rows != self.rows):
            self.set_state(0)
        self.rows, self.length, self.can_go_backward = rows, length, False
        return rows, length

    def set_state(self, value):
        self.state = value
        self.do("set_states", value)

    @rule(seed=SEEDS, rows=ROWS, length=LENGTHS, is_train=st.booleans(), flaw=FLAWS)
    def forward(self, seed, rows, length, is_train, flaw):
        shape, is_train = self.next_shape(rows, length), is_train and self.trains
        self.do("forward", seed, *shape, is_train, None if self.careful else flaw)
        self.rows_of_bucket[self.length] = self.rows
        self.can_go_backward = is_train
        self.statistics_moved |= is_train

    @rule(seed=SEEDS, value=st.sampled_from([0.5, -1]), times=st.integers(1, 3))
    def forward_steadily(self, seed, value, times):
        rows = self.rows_of_bucket.get(self.length, self.rows) if self.model.kind == "buckets" else self.rows
        self.forward(seed, rows, self.length, False, None)
        if self.model.states:
            self.set_state(value)
        for _ in range(times):
            self.do("forward", seed, self.rows, self.length, False, None)

    @precondition(lambda self: self.can_go_backward)
    @rule()
    def backward(self):
        self.do("backward")
        self.can_go_backward, self.has_gradients = False, True

    @precondition(lambda self: self.trains and self.has_gradients)
    @rule()
    def update(self):
        self.do("update")
        self.can_go_backward = self.has_gradients = self.statistics_moved = False

    @precondition(lambda self: self.trains)
    @rule(seed=SEEDS, rows=ROWS, length=LENGTHS, flaw=FLAWS)
    def train(self, seed, rows, length, flaw):
        self.forward(seed, rows, length, True, flaw)
        self.backward()
        self.update()

    @rule(rows=ROWS, length=LENGTHS)
    def switch_bucket_or_reshape(self, rows, length):
        if self.model.kind == "buckets":  # a bound bucket stays as it is
            rows = self.rows_of_bucket.get(length, rows)
        self.do("move_to", *self.next_shape(rows, length))
        self.rows_of_bucket[self.length] = self.rows
        self.has_gradients &= not self.careful

    @precondition(lambda self: not (self.careful and self.statistics_moved))
    @rule(rows=ROWS, trains=st.booleans())
    def rebind(self, rows, trains):
        if self.model.states and (self.careful or rows != self.rows):
            self.set_state(0)
        if self.careful:
            self.do("get_params")
        self.do("bind", rows, trains or not self.enabled)
        self.has_gradients &= trains and not self.careful
        self.bound(rows, trains or not self.enabled)
        if self.careful and self.trains:
            self.do("init_optimizer")

    @precondition(lambda self: not (self.careful and self.statistics_moved))
    @rule(seed=SEEDS, partial=st.booleans())
    def set_params(self, seed, partial):
        self.do("set_params", seed, partial)
        self.can_go_backward = False
        # On stock, neither a kvstore nor a fused predictor hears of new weights.
        if self.careful and (not self.trains or (self.model.devices > 1 and self.model.kvstore)):
            self.rebind(self.rows, self.trains)

    @rule()
    def get_params(self):
        self.do("get_params")

    @precondition(lambda self: not self.statistics_moved)
    @rule()
    def save(self):
        self.saved = "weights" if self.careful else "all"
        self.do("save", self.saved == "all")

    @precondition(lambda self: self.saved)
    @rule(rows=ROWS)
    def load(self, rows):
        self.do("load", rows, self.saved == "all" and not self.careful)
        self.bound(rows, trains=True)
        self.state, self.has_gradients = 0, False

    @precondition(lambda self: not self.careful)
    @rule(fault=st.sampled_from(["width", "label rows", "rows"]), length=LENGTHS, reshapes=st.booleans())
    def bad_batch(self, fault, length, reshapes):
        rows, wrong = self.rows, {"width": WIDTH + 1}
        if fault == "label rows":
            wrong = {"label_rows": rows + 1}
        elif fault == "rows" and self.model.devices > 1:
            rows, wrong = 1, {}
        elif fault == "rows" and self.state:
            rows, length, wrong, reshapes = rows + 1, self.length, {}, False
        batch, before = self.model.batch(0, rows, length, **wrong), self.subject.held()
        with refused("unchanged"):
            if reshapes and self.model.kind != "buckets":
                self.subject.module.reshape(batch.provide_data, batch.provide_label)
            else:
                self.subject.module.forward(batch, self.trains)
        np.testing.assert_equal(self.subject.held(), before)

    @precondition(lambda self: self.trains)
    @rule()
    def disable_or_enable(self):
        self.enabled = not self.enabled
        (mxfix.enable if self.enabled else mxfix.disable)()

    def teardown(self):
        with self.cleanup:
            if self.trace:
                mxfix.disable()
                self.replay()

    def replay(self):
        if self.valid:
            seed_everything()
            stock = OnModule(self.model, self.folder)
            for name, arguments, seen in self.trace:
                expected = (getattr(stock, name)(*arguments) or []) + stock.held()
                assert [each.tobytes() for each in seen] == [each.tobytes() for each in expected], (name, arguments)
            return
        reference = Afresh(self.model)
        for name, arguments, seen in self.trace:
            expected = (getattr(reference, name)(*arguments) or []) + reference.held()
            if reference.arrays:  # the first weights are random
                assert len(seen) == len(expected)
                for actual, wanted in zip(seen, expected):
                    close(actual, wanted)


def run_programs(valid):
    options = settings(stateful_step_count=STEPS)
    run_state_machine_as_test(lambda: Program(valid), settings=options)


def test_valid_programs_match_stock_bit_for_bit_with_no_warning():
    run_programs(valid=True)


def test_other_programs_match_a_reference_that_binds_afresh_or_are_refused():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "wrong bucket key|missing bucket key|unrolled again", mxfix.MxfixWarning)
        run_programs(valid=False)
