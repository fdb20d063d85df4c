"""Recovers the loops that a graph was unrolled from, and unrolls them for other lengths.

sources    where a sequence is cut into steps
series     which nodes repeat once for each step
wiring     what each series reads
emit       the graph for new lengths
constants  whether the old length may be hiding in it
reroll     the five together
"""
