"""Lets MXNet run on today's NumPy and Python. Importing this enters every adaptation in the registry."""

from mxfix.compat import adaptations

__all__ = ["adaptations"]
