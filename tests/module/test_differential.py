"""Random programs under mxfix: against stock MXNet if they are valid, and against NumPy if they are not.

`MXFIX_SEEDS=4711:4712` chooses the seeds, here to replay one. A failing program is shrunk before it is shown.
"""

import logging
import os
import random
import traceback
import warnings

import mxnet as mx
import numpy as np
import pytest
from differential.model import Feed, Model
from differential.on_mxnet import OnMXNet
from differential.planning import program, simpler
from differential.reference import Reference
from models import VERSION

import mxfix

DEFAULT_SEEDS = "0:20000" if os.environ.get("MXFIX_PROFILE") == "long" else "0:80"
SEEDS = range(*map(int, os.environ.get("MXFIX_SEEDS", DEFAULT_SEEDS).split(":")))
SEEDS_IN_A_TEST = 40
# After these the weights on each device are compared. Harm that another step does shows in the next output.
CHANGES_WEIGHTS = {
    "start",
    "bind",
    "update",
    "set_params",
    "get_params",
    "load",
    "fit",
    "fit_afresh",
    "through_partner",
}
EXPECTED_WARNINGS = "wrong bucket key|missing bucket key|unrolled again|switched off in training"


def trace(runner, steps):
    """What each step shows."""
    random.seed(1)
    np.random.seed(1)
    mx.random.seed(1)
    seen = []
    for name, *arguments in steps:
        shown = getattr(runner, name)(*arguments) or {}
        seen.append({**shown, **runner.held()} if name in CHANGES_WEIGHTS else shown)
    return seen


def check(candidate, folder):
    """The program runs to its end before the other side starts, since switching mxfix off would empty its caches."""
    steps = candidate.steps()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Parameters already initialized")
        if not candidate.valid:
            warnings.filterwarnings("ignore", EXPECTED_WARNINGS, mxfix.MxfixWarning)
        try:
            actual = trace(OnMXNet(candidate.model, folder), steps)
            if candidate.valid:
                mxfix.disable()
            other = OnMXNet(candidate.model, folder, stock=True) if candidate.valid else Reference(candidate.model)
            expected = trace(other, steps)
        finally:
            mxfix.enable()
    agree = same_bits if candidate.valid else nearly_equal
    for number, (seen, wanted) in enumerate(zip(actual, expected)):
        assert sorted(seen) == sorted(wanted)
        for name in wanted:
            assert seen[name].shape == wanted[name].shape, f"{name} has another shape at step {number}"
            assert agree(seen[name], wanted[name]), f"{name} differs at step {number}"


def same_bits(seen, wanted):
    return seen.tobytes() == wanted.tobytes()


def nearly_equal(seen, wanted):
    return np.abs(seen - wanted).max() <= 1e-4 * max(1, np.abs(wanted).max())


def failure_of(candidate, folder):
    try:
        check(candidate, folder)
    except (Exception, pytest.fail.Exception) as error:
        return error
    return None


def shrunk(candidate, error, folder):
    for smaller in simpler(candidate):
        again = failure_of(smaller, folder)
        if type(again) is type(error):
            return shrunk(smaller, again, folder)
    return candidate, error


def shown(seed, candidate, error):
    steps = "".join(f"  {number} {step}\n" for number, step in enumerate(candidate.steps()))
    failure = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    return f"Seed {seed}, {'valid' if candidate.valid else 'flawed'}, shrunk: {candidate.model}\n{steps}{failure}"


@pytest.mark.parametrize("first", SEEDS[::SEEDS_IN_A_TEST])
def test_valid_programs_match_stock_bit_for_bit_and_others_match_numpy(first, tmp_path, caplog):
    caplog.set_level(logging.ERROR)  # `fit` on a bound module logs a warning
    for seed in range(first, min(first + SEEDS_IN_A_TEST, SEEDS.stop)):
        error = failure_of(program(seed), tmp_path)
        if error:
            pytest.fail(shown(seed, *shrunk(program(seed), error, tmp_path)), pytrace=False)


def test_the_seeds_reach_every_step_and_every_form_of_batch():
    steps = [step for seed in range(1000) for step in program(seed).steps()]
    assert {name for name, *_ in steps} == {name for name in vars(OnMXNet) if not name.startswith("_")} - {"held"}
    forms = {argument.form for _, *arguments in steps for argument in arguments if isinstance(argument, Feed)}
    assert len(forms) == (14 if VERSION >= (1, 3) else 13)


def test_the_reference_tells_that_stock_loses_its_training_in_a_forced_rebind(tmp_path):
    feed = Feed(0, 4, 5)
    steps = [("start", 4, 0), ("forward", feed, True), ("backward",), ("update",), ("bind", 4, True)]
    with mxfix.disabled():
        seen = trace(OnMXNet(Model(), tmp_path), steps)
    wanted = trace(Reference(Model()), steps)
    assert nearly_equal(seen[-2]["left_bias 0"], wanted[-2]["left_bias 0"])
    assert not nearly_equal(seen[-1]["left_bias 0"], wanted[-1]["left_bias 0"])
