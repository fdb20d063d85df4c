"""Random programs for tests/test_differential.py.

`planning` turns a seed into a model and a list of steps. A step is the name of a method and its arguments, and both
`on_mxnet.OnMXNet` and `reference.Reference` have those methods. Each returns the arrays that a user would see.
"""
