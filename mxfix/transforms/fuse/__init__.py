"""Replaces unrolled cells by MXNet's RNN operator, on the cells' own weights. `fusing` shows the steps in order."""
