"""Recovers the loops that a graph was unrolled from, and unrolls them for other lengths.

description  what a loop is, free of its length; start here
sources      where a sequence is cut into steps
series       which nodes repeat once for each step
recovery     what each series reads, which completes the description
emit         the graph for new lengths
constants    whether the old length may be hiding in it
reroll       all of them together
"""
