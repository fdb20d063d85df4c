"""Runs a sequence piece by piece, on a graph that is free of the length.

`causality` says whether that gives what one call gives. `continuing` writes the graphs for a predictor's first and
later pieces, and `exposing` the one graph of an exported file.
"""
