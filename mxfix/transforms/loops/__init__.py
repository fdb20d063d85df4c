"""Recovers the loops that a graph was unrolled from, and unrolls them for other lengths.

description  what a loop is, free of its length; start here
sources      where a sequence is cut into steps
series       which nodes repeat once for each step
recovery     what each series reads, which completes the description
emit         the graph for new lengths
former       the input shapes that the graph was written for
settle       what graphs for other lengths say about constants
measured     a new graph, with old and new shapes side by side
draft        the new lengths, and the sizes that follow them
account      whether the old length may be hiding in it, with the help of constants, positions, widths and repeats
unchanged    whether a loop that keeps its length is right to
reroll       all of them together
"""
