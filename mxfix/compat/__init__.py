"""Lets MXNet run on today's NumPy and Python. Importing this enters its rows in the table."""

from mxfix.compat import adaptations

__all__ = ["adaptations"]
