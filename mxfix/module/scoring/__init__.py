"""Pairs each row of an output with its own example and its own label."""
