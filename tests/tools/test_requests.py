"""An id, a length or an index that is out of range is refused, whatever lies between the input and its operator."""

import mxnet as mx
import numpy as np
import pytest
from models import VERSION, draw, needs, refused
from oracles import assert_close

import mxfix
from mxfix import Predictor

S = mx.sym
DATA, GIVEN = S.var("data"), S.var("given")
TABLE = {"embed_weight": mx.nd.arange(5000).reshape((-1, 1))}
WAYS = {
    "direct": lambda x: x,
    "moved": lambda x: S.BlockGrad(S.reshape(S.cast(x, "float32"), (-1,))),
    "sliced": lambda x: S.slice_axis(S.concat(x, x, dim=0), 0, 2, 4),
    "computed": lambda x: S.sqrt(S.square(x + 10)) - 10,
}


def embedded(ids):
    return S.Embedding(ids, input_dim=5000, output_dim=1, name="embed")


@pytest.mark.parametrize(
    ("dtype", "word"), [("int32", 3.7), ("int32", 2**32 + 5), ("uint8", 300), ("uint8", -1), ("float16", 4097)]
)
def test_a_word_id_is_checked_before_it_is_converted(dtype, word):
    predictor = Predictor(embedded(S.var("given", dtype=dtype)), TABLE)
    assert predictor([[200.0]]).item() == 200
    with refused("given", str(word), error=mxfix.MxfixError):
        predictor([[word]])


def test_pixels_that_their_type_cannot_hold_are_refused():
    predictor = Predictor(S.cast(S.var("pixels", dtype="uint8"), "float32"), {})
    assert predictor([[0.0, 255.0]]).tolist() == [[0, 255]]
    for pixel in (256, 0.5, np.nan):
        with refused("pixels", "uint8"):
            predictor([[pixel]])


# Each has an operator, the data that it takes, values that it accepts, what it gives for those, and bad values.
OPERATORS = {
    "Embedding": (embedded, None, [4999, 0], lambda _: [[4999], [0]], [5000, -1]),
    "SequenceLast": (lambda at: S.SequenceLast(DATA, at, True), (5, 2, 3), [5, 1], lambda x: x[[4, 0], [0, 1]], [6, 0]),
    "SequenceReverse": (
        lambda at: S.SequenceReverse(DATA, at, True),
        (5, 2, 3),
        [5, 5],
        lambda x: x[::-1],
        [6, 10**6, np.nan],
    ),
    "SequenceMask": (lambda at: S.SequenceMask(DATA, at, True), (5, 2, 3), [9, 5], lambda x: x, [-3]),
    "take": (lambda at: S.take(DATA, at), (5, 3), [4, 0], lambda x: x[[4, 0]], [5, -1]),
    "pick": (lambda at: S.pick(DATA, at, axis=1), (2, 3), [2, 0], lambda x: x[[0, 1], [2, 0]], [3, -1]),
    "scatter_nd": (
        lambda at: S.scatter_nd(DATA, S.expand_dims(at, 0), shape=(2, 3)),
        (2, 3),
        [1, 0],
        lambda x: x[::-1],
        [2, -1, 10**8],
    ),
    "index_copy": (lambda at: S.contrib.index_copy(-DATA, at, DATA), (2, 3), [1, 0], lambda x: x[::-1], [2, -1, 10**8]),
    "gather_nd": (lambda at: S.gather_nd(DATA, S.expand_dims(at, 1)), (5, 3), [4, 2], lambda x: x[[4], [2]], [5, -6]),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", OPERATORS)
def test_what_would_be_out_of_bounds_is_refused(name, way):
    if name == "gather_nd" and VERSION < (1, 3):
        pytest.skip("there is no shape_array")
    if name == "index_copy" and VERSION < (1, 5):
        pytest.skip("the operator is missing, or cannot be composed as a symbol")
    operator, shape, good, right, bad = OPERATORS[name]
    data = {"data": draw(*shape)} if shape else {}
    predictor = Predictor(operator(WAYS[way](GIVEN)), TABLE, trained_on={"given": (2,), **dict.fromkeys(data, shape)})
    for value in bad:
        with refused("given", error=mxfix.MxfixError):
            predictor(given=[value, good[1]], **data)
        assert_close(predictor(given=good, **data), right(data.get("data")))


@pytest.mark.parametrize(("dtype", "word"), [("uint8", 300), ("float16", 2049)])
def test_an_id_has_to_survive_the_graphs_own_conversion(dtype, word):
    predictor = Predictor(embedded(S.cast(S.cast(GIVEN, dtype), "float32")), TABLE)
    assert predictor([[200]]).item() == 200
    with refused("given", str(word), error=mxfix.MxfixError):
        predictor([[word]])


def test_an_id_has_to_be_whole_behind_a_start_token():
    predictor = Predictor(embedded(S.concat(S.zeros_like(S.slice_axis(GIVEN, 1, 0, 1)), GIVEN)), TABLE)
    assert predictor([[3, 4]]).ravel().tolist() == [0, 3, 4]
    with refused("given", "3.5"):
        predictor([[3.5, 4]])


def test_padding_may_be_negative_where_the_graph_masks_it():
    words = embedded(GIVEN - 1)
    with refused("given", "-1"):
        Predictor(words, TABLE)([[4, 0]])
    masked = Predictor(S.broadcast_mul(embedded(GIVEN - 1), S.expand_dims(GIVEN > 0, 2)), TABLE)
    assert masked([[4, 0]]).ravel().tolist() == [3, 0]
    with refused("given", "5000"):
        masked([[5001, 0]])


@pytest.mark.parametrize("name", ["ROIPooling", "ROIAlign", "PSROIPooling"])
def test_a_region_has_to_name_an_image_of_the_batch(name):
    if name != "ROIPooling" and VERSION < (1, 6):
        pytest.skip("the operator may not run on the CPU")
    sizes = {"pooled_size": 1, "output_dim": 2} if name == "PSROIPooling" else {"pooled_size": (1, 1)}
    operator = getattr(S if name == "ROIPooling" else S.contrib, name)
    predictor, images = Predictor(operator(DATA, GIVEN, spatial_scale=1, **sizes), {}), np.ones((2, 2, 4, 4))
    images[1] = 7
    for image in (2, 10**7, -(10**7)):
        with refused("given", str(image)):
            predictor(data=images, given=[[image, 0, 0, 2, 2]])
    assert_close(predictor(data=images, given=[[1, 0, 0, 2, 2]]), np.full((1, 2, 1, 1), 7))


def test_an_id_in_one_column_has_to_be_whole():
    ids, real = (S.slice_axis(GIVEN, 1, at, at + 1) for at in (0, 1))
    predictor = Predictor(S.flatten(embedded(ids)) + real, TABLE)
    assert predictor([[3, -0.5]]).item() == 2.5
    with refused("given", "3.5", "embed"):
        predictor([[3.5, 0]])


def test_clipping_is_left_to_a_network_that_asks_for_it_or_computes_the_index_itself():
    data = draw(5, 3)
    assert_close(Predictor(S.take(DATA, GIVEN, mode="clip"), {})(data=data, given=[9]), data[[4]])
    learned = S.take(DATA, S.broadcast_mul(GIVEN, S.var("scale")))
    assert_close(Predictor(learned, {"scale": mx.nd.ones(1)})(data=data, given=[9]), data[[4]])


def last(lengths):
    return S.SequenceLast(DATA, lengths, True)


def in_a_foreach():
    return S.contrib.foreach(lambda each, _: (last(each), []), S.stack(GIVEN, S.ones_like(GIVEN)), [])[0]


def in_a_while_loop():
    def step(count):
        return last(S.broadcast_sub(GIVEN, count)), [count + 1]

    return S.contrib.while_loop(lambda count: count < 2, step, [S.zeros(1)], 2)[0]


def in_a_branch():
    found = S.contrib.cond(S.max(GIVEN) > 0, lambda: last(GIVEN), lambda: S.SequenceLast(DATA))
    return S.stack(found, found)


@needs(1, 3)
@pytest.mark.parametrize("network", [in_a_foreach, in_a_while_loop, in_a_branch])
def test_a_length_is_checked_inside_a_loop_or_a_branch(network):
    predictor, data = Predictor(network(), {}, trained_on={"data": (5, 2, 3), "given": (2,)}), draw(5, 2, 3)
    assert_close(predictor(data=data, given=[5, 2])[0], data[[4, 1], [0, 1]])
    with refused("given", "6"):
        predictor(data=data, given=[6, 2])


@needs(1, 3)
def test_an_id_is_checked_in_a_later_piece():
    symbol = mx.rnn.RNNCell(1, prefix="").unroll(5, embedded(GIVEN - 1), merge_outputs=True)[0]
    weights = {name: mx.nd.ones((1, 1)[: 1 + name.endswith("t")]) for name in symbol.list_arguments() if "2h" in name}
    predictor = Predictor(symbol, {**TABLE, **weights})
    _, states = predictor.step(None, [[1, 2]])
    with refused("given", "-1"):
        predictor.step(states, [[0]])
