import inspect
import json

import mxnet as mx
import pytest
from models import batch, draw, infer, ready, refused, sum_of_steps, warned

import mxfix
from mxfix import events, reporting


@pytest.fixture
def module(monkeypatch):
    """A module in a process that has nothing else to report."""
    monkeypatch.setattr(events.log, "stood_aside", {})
    reporting.usages.clear()
    return ready(mx.mod.BucketingModule(sum_of_steps, 5), (2, 5, 3), for_training=False)


def test_it_gives_each_cause_with_count_line_and_remedy_and_then_the_buckets(module):
    with warned():
        for length, key in [(4, 3), (2, 3), (4, 3), (5, 5), (5, 5), (5, 5)]:
            module.forward(batch(draw(2, length, 3), key=key))
            line = inspect.currentframe().f_lineno - 1
    infer(module, batch(draw(1, 5, 3), key=5))
    with refused():
        module.forward(batch(draw(2, 5, 7), key=5))
    report = mxfix.report()
    refusal, repair = report.to_dict()["causes"]
    assert (refusal["outcome"], refusal["count"]) == ("refuse", 1)
    assert (repair["cause"], repair["count"], repair["filename"], repair["lineno"]) == (
        "wrong bucket key",
        3,
        __file__,
        line,
    )
    assert len(repair["messages"]) == 2
    buckets = {row["key"]: (row["batches"], row["binds"]) for row in report.to_dict()["modules"][0]["buckets"]}
    assert buckets == {"5": (4, 2), "4": (2, 1), "2": (1, 1)}
    assert json.loads(report.to_json()) == report.to_dict()
    printed = [" ".join(row.split()) for row in str(report).splitlines()]
    assert printed[2].startswith(f"repair wrong bucket key 3 {__file__}:{line} Give each batch the key")
    assert printed[-4:] == ["bucket batches binds", "5 4 2", "4 2 1", "2 1 1"]


def test_a_report_is_a_snapshot(module):
    report = mxfix.report()
    infer(module, batch(draw(2, 4, 3), key=4))
    assert "nothing to fix" in str(report)
    assert [row["key"] for row in report.to_dict()["modules"][0]["buckets"]] == ["5"]


def test_two_keys_of_one_bucket_are_counted_apart(module):
    x = draw(2, 5, 3)
    module._buckets["five"] = module._buckets[5]
    for key in (5, 5, 5, "five", "five", 5):
        infer(module, batch(x, key=key))
    rows = mxfix.report().to_dict()["modules"][0]["buckets"]
    assert {row["key"]: row["batches"] for row in rows} == {"5": 4, "five": 2}


def test_very_many_buckets_bring_advice_and_a_short_table(module):
    for length in range(1, reporting.MANY_BUCKETS + 2):
        assert "limit_buckets" not in str(mxfix.report())
        infer(module, batch(draw(2, length, 3), key=length))
    assert "limit_buckets" in str(mxfix.report())
    assert len(str(mxfix.report()).splitlines()) < 20
