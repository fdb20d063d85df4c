import sys

import pytest

import mxfix.testing.plugin

PRELUDE = """
import mxfix, mxnet as mx, pytest

def sym_gen(length):
    return mx.sym.add_n(*mx.sym.split(mx.sym.var("data"), num_outputs=length, squeeze_axis=True)), ["data"], []

def run(*lengths, key=None):
    module = mx.mod.BucketingModule(sym_gen, 5)
    module.bind([("data", (2, 5, 3))], for_training=False)
    module.init_params()
    for length in lengths:
        data = mx.nd.ones((2, length, 3))
        module.forward(mx.io.DataBatch([data], None, bucket_key=key or length, provide_data=[("data", data.shape)]))

def mode():
    try:
        run(4, key=3)
    except RuntimeError as error:
        return "strict" if isinstance(error, mxfix.MxfixError) else "off"
    return "on"
"""


@pytest.fixture
def suite(pytester):
    """Runs tests that are written after the prelude."""

    def run(tests, *options, method="inprocess"):
        pytester.makepyfile(prelude=PRELUDE, test_it="from prelude import *\n" + tests.replace("\n        ", "\n"))
        pytester.syspathinsert()
        return getattr(pytester, f"runpytest_{method}")("-W", "default", "--strict-markers", *options)

    return run


def test_it_is_inert_until_asked(pytester):
    pytester.makeconftest("""
        import sys
        def pytest_unconfigure():
            print("loaded:", [name for name in ("pytest_mxfix", "mxfix", "mxnet", "wrapt") if name in sys.modules])
    """)
    pytester.makepyfile("def test_nothing(): pass")
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=1)
    assert "loaded: ['pytest_mxfix']" in result.outlines


@pytest.mark.parametrize(("ini", "option", "mode"), [("off", None, "off"), ("off", "strict", "strict")])
def test_the_mode_is_set_before_a_conftest_imports_mxnet(pytester, suite, ini, option, mode):
    pytester.makeconftest("import mxnet")
    pytester.makeini(f"[pytest]\nmxfix = {ini}")
    options = [f"--mxfix={option}"] if option else []
    suite(f"def test_mode(): assert mode() == {mode!r}", *options, method="subprocess").assert_outcomes(passed=1)


def test_an_unknown_mode_is_a_usage_error(pytester):
    assert pytester.runpytest("--mxfix=loud").ret == pytest.ExitCode.USAGE_ERROR
    pytester.makeini("[pytest]\nmxfix = loud")
    pytester.runpytest().stderr.fnmatch_lines(["*ini key mxfix must be one of on, strict, off, not 'loud'*"])


@pytest.mark.parametrize("mode", ["on", "strict", "off"])
def test_fixtures_and_the_marker_restore_the_mode_however_a_test_ends(pytester, suite, mode):
    patched = "strict" if mode == "strict" else "on"
    tests = f"""
        def ends_badly(expected):
            assert mode() == expected
            mxfix.disable("buckets")
            pytest.xfail("on purpose")

        def test_strict(mxfix_strict): ends_badly("strict")
        def test_off(mxfix_off): ends_badly("off")
        def test_variant(mxfix_variant): ends_badly({{"patched": {patched!r}, "stock": "off"}}[mxfix_variant])

        @pytest.mark.mxfix
        def test_marked(): ends_badly({patched!r})

        @pytest.mark.mxfix(strict=True)
        def test_marked_strict(): ends_badly("strict")

        @pytest.mark.mxfix(strict=False)
        def test_marked_lenient(): ends_badly("on")

        @pytest.mark.parametrize("expected", [pytest.param("strict", marks=pytest.mark.mxfix(strict=True)), {mode!r}])
        def test_one_marked_case(expected): assert mode() == expected
    """
    pytester.makeconftest("import prelude\ndef pytest_runtest_logfinish(): print('\\nafterwards', prelude.mode())")
    result = suite(tests, f"--mxfix={mode}")
    result.assert_outcomes(xfailed=7, passed=2)
    assert [line for line in result.outlines if line.startswith("afterwards")] == [f"afterwards {mode}"] * 9


def test_the_marker_reaches_unittest_cases(suite):
    tests = """
        import unittest

        @pytest.mark.mxfix(strict=True)
        class Old(unittest.TestCase):
            def test_mode(self): assert mode() == "strict"
    """
    suite(tests).assert_outcomes(passed=1)


def test_a_test_fails_past_its_budget_of_binds(suite):
    tests = """
        @pytest.mark.mxfix(max_binds=3)
        def test_within(): run(5, 4, 3, 4, 3)

        @pytest.mark.mxfix(max_binds=3)
        def test_past(): run(5, 4, 3, 2)

        def test_without(): run(1, 2, 3, 4, 6)

        @pytest.mark.mxfix(max_bind=3)
        def test_misspelt(): pass
    """
    result = suite(tests)
    result.assert_outcomes(passed=2, failed=1, errors=1)
    result.stdout.fnmatch_lines(["*max_binds=a count*", "*test_past*", "*bound 4 executors, and max_binds is 3*"])


def test_the_list_of_events_is_live_and_holds_one_tests_own(suite):
    tests = """
        @pytest.mark.parametrize("twice", [1, 2])
        def test_events(mxfix_events, twice):
            assert mxfix_events == []
            run(4, 4, key=3)
            assert [(event.outcome, event.cause) for event in mxfix_events] == [("repair", "wrong bucket key")] * 2
    """
    suite(tests).assert_outcomes(passed=2)


def test_the_assertions_are_fixtures_too(suite):
    tests = """
        a, b = mx.sym.var("a"), mx.sym.var("b")

        def test_order(assert_input_order): assert_input_order(a + b, b + a)
        def test_outputs(assert_same_outputs): assert_same_outputs(a + b, b + a, a=(2,), b=(2,))

        def test_buckets(check_buckets):
            check_buckets(sym_gen, [mx.io.DataBatch([mx.nd.ones((2, n, 3))], bucket_key=5) for n in (5, 4)], 5)
    """
    result = suite(tests)
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(["*list_arguments() differs*", "*check_buckets found 1 problem in 2 batches*"])


@pytest.mark.parametrize("workers", [0, 2])
def test_the_summary_lists_repairs_by_test(suite, workers):
    tests = """
        def test_clean(): run(4, 5)
        def test_passes(): run(4, 4, 4, key=3)

        def test_fails():
            run(2, key=7)
            assert False
    """
    result = suite(tests, "--mxfix=on", "-n", str(workers), "--tb=no", method="subprocess" if workers else "inprocess")
    result.stdout.fnmatch_lines(
        [
            "*= mxfix repairs and warnings =*",
            "test_it.py::test_fails",
            "  repair, 1 x wrong bucket key: Bucket 7 cannot run*",
            "test_it.py::test_passes",
            "  repair, 3 x wrong bucket key: Bucket 3 cannot run*",
        ],
        consecutive=True,
    )
    result.stdout.no_fnmatch_line("*test_clean*")


def test_it_needs_nothing_that_pytest_6_lacks(suite, monkeypatch):
    for name in ("StashKey", "Config", "Mark", "TestReport"):
        monkeypatch.delattr(pytest, name)
    monkeypatch.delitem(sys.modules, "mxfix.testing.plugin")
    monkeypatch.delattr(mxfix.testing, "plugin")
    suite("def test_strict(mxfix_strict): assert mode() == 'strict'").assert_outcomes(passed=1)


def test_a_clean_run_has_no_summary(suite):
    result = suite("def test_clean(): run(4, 5)", "--mxfix=on")
    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("*mxfix repairs*")
