"""The predictor gives the answers of the network written for the request, or a refusal."""

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import VERSION, VOCAB, draw
from recurrent import ENDINGS, FRONTS, LOOPS, Recipe

from mxfix.serving.predictor import Predictor

S = mx.sym
FUSES = VERSION >= (1, 3)


def words(*shape):
    return np.random.randint(0, VOCAB, shape)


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


def steps_of(length, layout="NTC", merge=True, **options):
    embedded = S.Embedding(S.var("data"), input_dim=VOCAB, output_dim=3, name="embed")
    return mx.rnn.LSTMCell(4, prefix="lstm_").unroll(length, embedded, layout=layout, merge_outputs=merge, **options)[0]


def tagger(length, layout="NTC"):
    scores = S.FullyConnected(S.reshape(steps_of(length, layout), (-1, 4)), num_hidden=5, name="score")
    return S.SoftmaxOutput(scores, name="softmax")


def serving(network, length=5, shape=None, **options):
    weights = weights_for(network(length), data=shape or (2, length))
    return Predictor(network(length), weights, **options), weights


def assert_serves(predictor, network, weights, shapes):
    for rows, length in shapes:
        data = words(rows, length)
        assert_close(predictor(data), written(network(length), weights, data=data))


recipes = st.builds(
    Recipe,
    loop=st.sampled_from(sorted(LOOPS)),
    layout=st.sampled_from(["NTC", "TNC"]),
    ending=st.sampled_from([ending for ending in ENDINGS if ending != "summed losses"]),
    front=st.sampled_from(FRONTS),
    rows=st.integers(1, 5),
    width=st.integers(2, 5),
)


@settings(max_examples=settings().max_examples // 4)
@given(recipes, st.integers(4, 6), st.lists(st.tuples(*[st.integers(1, 8)] * 3), min_size=2, max_size=2))
def test_random_networks_answer_as_if_written_for_the_request(recipe, trained, requests):
    symbol = recipe.build(trained, 4)
    weights = weights_for(symbol, **recipe.shapes(trained, 4))
    predictor = Predictor(symbol, weights)
    for rows, length, encoded in requests:
        shapes = recipe._replace(rows=rows).shapes(length, encoded)
        arrays = {name: draw(*shape) if name == "image" else words(*shape) for name, shape in shapes.items()}
        right = written(recipe.build(length, encoded), weights, **arrays)
        arrays.pop("label", None)
        found = predictor(**arrays)
        assert_close(found[0] if recipe.ending in ("group", "loss per step") and len(found) == 1 else found, right)


def test_a_checkpoint_is_served_at_any_batch_size_and_length(tmp_path):
    weights = weights_for(tagger(5), data=(2, 5))
    mx.model.save_checkpoint(str(tmp_path / "tagger"), 3, tagger(5), weights, {})
    predictor = Predictor.load(tmp_path / "tagger", 3)
    assert_serves(predictor, tagger, weights, [(1, 1), (3, 2), (2, 5), (5, 9), (1, 5)])
    assert "inputs=['data'], outputs=['softmax_output']" in repr(predictor)


@pytest.mark.parametrize("layout", ["NTC", "TNC"])
@pytest.mark.parametrize("folded", [True, False])
def test_each_sequence_gets_its_own_result(layout, folded):
    def network(length):
        return (tagger if folded else steps_of)(length, layout)

    axis = layout.index("N")
    predictor, weights = serving(network, shape=(5, 2) if axis else (2, 5))
    sequences = [words(length).tolist() for length in (3, 1, 6, 3, 1, 3)]
    for sequence, result in zip(sequences, predictor.each(iter(sequences))):
        alone = written(network(len(sequence)), weights, data=np.expand_dims(sequence, axis))
        assert_close(result, alone.reshape(len(sequence), -1))
    assert predictor.each([]) == []
