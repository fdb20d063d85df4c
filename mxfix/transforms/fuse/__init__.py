"""Replaces unrolled cells by MXNet's RNN operator, on the cells' own weights.

fusing            all of the below together; start here
facts             the old graph with its shapes and loops
algebra           what one step computes, as a polynomial
cells             which polynomials are an LSTM, a GRU or a plain cell
chains            the steps of a loop that compute one cell
levels            an order of the nodes in which a chain counts as one
writing           new nodes, and the graph that they form with the old
packing           the RNN operator for a cell, with its weights in one vector
lifting           one step's operator, applied to all steps at once
sequences         lists of steps, as one tensor each
replacement       the new graph
support           where the operator must not be used
selfcheck         the numerical comparison of a fused cell with its original
argument_order    keeps the order of arguments without any patch
prepacking        packs weights once, for inference
"""
