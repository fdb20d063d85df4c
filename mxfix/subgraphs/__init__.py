"""Partitioning and control flow: the order of inputs, and that neither changes a result."""
