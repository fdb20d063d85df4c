"""Recovers the loops that a graph was unrolled from, and unrolls them for other lengths.

`description` says what a loop is, and `unrolling` shows the steps in order.
"""
