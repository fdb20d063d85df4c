"""Runs a trained network from its files alone.

loading    from files or memory to a Network
files      finding and reading those files
interface  its inputs and states, and the checks on a request's arrays
original   one graph as it was saved, and the shapes that it is right for
examples   shapes at which such a graph runs, when nobody says
layout     which axes are the batch and time
unrolling  the graph for a length that was not saved
keyed      buckets that differ only in constants
network    which graph answers which shapes
program    one graph, ready to be called
runner     what is kept between requests
sequences  many sequences of mixed lengths
mixing     whether rows may affect each other
predictor  the public class
"""
