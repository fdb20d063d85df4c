"""Whether a graph that was written for one size is right at another.

`doubts` compares a graph at two sizes. `own_sizes` chooses which sizes to compare, for a graph that is run as it is.
"""
