"""Assertions for test suites. The pytest plugin offers each as a fixture too."""

from mxfix.testing.buckets import check_buckets
from mxfix.testing.symbols import assert_input_order, assert_same_outputs

__all__ = ["assert_input_order", "assert_same_outputs", "check_buckets"]
