"""Runs a trained network from its files alone.

loading    from files or memory to a Network
interface  its inputs and states, and the checks on a request's arrays
original   one graph as it was saved, and the shapes that it is right for
examples   shapes at which such a graph runs, when nobody says
network    which graph answers which shapes
program    one graph, ready to be called
sequences  many sequences of mixed lengths
predictor  the public class
"""
