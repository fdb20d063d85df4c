"""Packages that Python has dropped, which `mxfix.legacy()` offers under their old names."""
