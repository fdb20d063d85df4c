"""Weights for a symbol, and what MXNet's own executor computes with them."""

import mxnet as mx
import numpy as np
from models import draw


def weights_for(symbol, labels=(), **shapes):
    of_arguments, _, of_auxiliary = symbol.infer_shape(**shapes)
    found = zip(symbol.list_arguments() + symbol.list_auxiliary_states(), of_arguments + of_auxiliary)
    return {
        name: mx.nd.array(draw(*shape) + 2 * name.endswith("_var"))
        for name, shape in found
        if name not in shapes and not name.endswith("label")
    }


def written(symbol, weights, **arrays):
    """What MXNet's own executor gives. Labels are left at zero."""
    executor = symbol.simple_bind(mx.cpu(), grad_req="null", **{name: array.shape for name, array in arrays.items()})
    for name, array in {**executor.arg_dict, **executor.aux_dict}.items():
        array[:] = arrays[name] if name in arrays else weights.get(name, 0)
    outputs = [output.asnumpy() for output in executor.forward()]
    return outputs[0] if len(outputs) == 1 else outputs


def assert_close(found, right):
    assert np.shape(found) == np.shape(right)
    np.testing.assert_allclose(found, right, rtol=2e-4, atol=2e-5)
