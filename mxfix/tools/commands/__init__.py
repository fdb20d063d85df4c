"""One file for each command of `mxfix.cli`."""
