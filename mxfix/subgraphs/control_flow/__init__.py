"""Loops, branches and sequence lengths give the results and gradients that they say."""
