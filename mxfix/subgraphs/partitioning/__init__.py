"""Partitioning never changes a value."""
