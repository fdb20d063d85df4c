"""predict, and outputs from several devices."""

import mxnet as mx
import numpy as np
import pytest
from models import ONE, TWO, Batches, close, draw, mends, needs, on_one_and_two_devices, refused, warned

import mxfix
from mxfix.graph.analysis import Internals
from mxfix.graph.batch_axes import BatchAxes, Placement

STEPS, WIDTH = 3, 2
DATA = mx.sym.var("data")
THREE = [mx.cpu(device) for device in range(3)]


def steps():
    return list(mx.sym.split(DATA, num_outputs=STEPS, axis=1, squeeze_axis=True))


def time_first(x):
    return x.transpose(1, 0, 2)


# Graphs on batch-first data, what they compute, and the axis along which predict joins batches.
FORMS = {
    "time-major rows": (lambda: mx.sym.concat(*steps(), dim=0) * 1, lambda x: time_first(x).reshape(-1, WIDTH), 0),
    "batch-major rows": (lambda: DATA.reshape((-1, WIDTH)), lambda x: x.reshape(-1, WIDTH), 0),
    "time first": (lambda: mx.sym.swapaxes(DATA, 0, 1), time_first, 1),
    "folded and unfolded": (
        lambda: mx.sym.relu(mx.sym.swapaxes(DATA, 0, 1).reshape((-1, WIDTH))).reshape((STEPS, -1, WIDTH)),
        lambda x: np.maximum(time_first(x), 0),
        1,
    ),
    "rows transposed": (lambda: mx.sym.transpose(DATA.reshape((-1, WIDTH))), lambda x: x.reshape(-1, WIDTH).T, 1),
}
each_form = pytest.mark.parametrize(("build", "compute", "axis"), FORMS.values(), ids=list(FORMS))


def predictor(symbol, rows, context=ONE, kind=mx.mod.Module, **options):
    module = kind(symbol, label_names=None, context=context)
    module.bind([("data", (rows, STEPS, WIDTH))], **{"for_training": False, **options})
    module.init_params()
    return module


@mends("BaseModule.predict")
@on_one_and_two_devices
@pytest.mark.parametrize("rows", [4, STEPS])
@each_form
def test_padding_is_cut_wherever_it_lies(build, compute, axis, rows, context):
    x = draw(5, STEPS, WIDTH)
    expected = np.concatenate([compute(x[:rows]), compute(x[rows:])], axis)
    close(predictor(build(), rows, context).predict(mx.io.NDArrayIter(x, batch_size=rows)), expected)


@mends("BaseModule.iter_predict")
def test_each_batch_is_cut_and_comes_with_the_callers_own_batch():
    x = draw(4, STEPS, WIDTH)
    given = mx.io.DataBatch([mx.nd.array(x)], pad=1)
    build, compute, _ = FORMS["time-major rows"]
    ((outputs, number, seen),) = predictor(build(), 4).iter_predict(Batches([given]))
    close(outputs[0], compute(x[:3]))
    assert (number, seen is given, given.pad) == (0, True, 1)


@pytest.mark.parametrize("layout", ["NTC", "TNC"])
def test_padding_is_followed_through_a_recurrent_network(layout):
    inputs = DATA if layout == "NTC" else mx.sym.swapaxes(DATA, 0, 1)
    cell = mx.rnn.BidirectionalCell(mx.rnn.LSTMCell(4, "left_"), mx.rnn.GRUCell(4, "right_"))
    hidden, _ = cell.unroll(STEPS, inputs, layout=layout, merge_outputs=True)
    module = predictor(mx.sym.softmax(mx.sym.FullyConnected(hidden.reshape((-1, 8)), num_hidden=4)), 4)
    module.init_params(mx.init.Normal(1), force_init=True)
    x = draw(3, STEPS, WIDTH)
    close(module.predict(mx.io.NDArrayIter(x, None, 4)), module.predict(mx.io.NDArrayIter(x, None, 3)).asnumpy())


def test_padding_is_followed_through_a_chain():
    chain = mx.mod.SequentialModule()
    chain.add(mx.mod.Module(FORMS["time-major rows"][0](), label_names=None))
    chain.add(mx.mod.Module(DATA * 2, label_names=None), auto_wiring=True)
    chain.bind([("data", (4, STEPS, WIDTH))], for_training=False)
    chain.init_params()
    x = draw(3, STEPS, WIDTH)
    close(chain.predict(mx.io.NDArrayIter(x, batch_size=4)), 2 * time_first(x).reshape(-1, WIDTH))


def test_an_unproven_batch_axis_warns_and_is_cut_as_on_stock():
    module, batches = predictor(DATA.reshape((4 * STEPS, WIDTH)), 4), mx.io.NDArrayIter(draw(5, STEPS, WIDTH), None, 4)
    with mxfix.disabled():
        expected = module.predict(batches).asnumpy()
    with warned("batch axis", "padded"):
        close(module.predict(batches), expected)


def test_a_written_in_batch_size_is_no_reason_to_warn():
    x = draw(5, STEPS, WIDTH)
    close(
        predictor(mx.sym.tile(DATA.reshape((4, -1)), (1, 2)), 4).predict(mx.io.NDArrayIter(x, None, 4)),
        np.tile(x.reshape(5, -1), 2),
    )


class Unfolding(mx.mod.Module):
    def get_outputs(self, merge_multi_context=True):
        return [super().get_outputs()[0].reshape((-1, STEPS, WIDTH))]


def test_programs_that_make_up_for_stock_keep_their_result():
    x, fold = draw(4, STEPS, WIDTH), FORMS["batch-major rows"][0]
    padded = Batches([mx.io.DataBatch([mx.nd.array(x)], pad=2)])
    close(predictor(fold(), 4, kind=Unfolding).predict(padded), x[:2])
    in_output_rows = Batches([mx.io.DataBatch([mx.nd.array(x)], pad=2 * STEPS)])
    close(predictor(fold(), 4).predict(in_output_rows), x[:2].reshape(-1, WIDTH))


def test_time_major_data_without_a_layout_is_cut_as_on_stock():
    x = draw(4, STEPS, WIDTH)  # four steps of three examples
    module, batch = predictor(mx.sym.swapaxes(DATA, 0, 1), 4), mx.io.DataBatch([mx.nd.array(x)], pad=1)
    close(module.predict(Batches([batch], batch_size=STEPS)), time_first(x)[:-1])
    with warned("batch axis"):
        close(module.predict(Batches([batch])), time_first(x)[:-1])


def test_a_layout_or_the_iterators_batch_size_shows_that_the_data_is_batch_first():
    x = draw(4, STEPS, WIDTH)
    module, batch = predictor(mx.sym.swapaxes(DATA, 0, 1), 4), mx.io.DataBatch([mx.nd.array(x)], pad=1)
    close(module.predict(Batches([batch], batch_size=4)), time_first(x[:3]))
    module.bind([mx.io.DataDesc("data", x.shape, layout="NTC")], for_training=False, force_rebind=True)
    close(module.predict(Batches([batch])), time_first(x[:3]))


@pytest.mark.parametrize("context", [ONE, TWO])
def test_a_chain_gets_its_parts_back_or_the_whole(context):
    x, chain = draw(2 * STEPS, STEPS, WIDTH), mx.mod.SequentialModule()
    chain.add(mx.mod.Module(mx.sym.swapaxes(DATA, 0, 1), label_names=None, context=TWO))
    chain.add(mx.mod.Module(mx.sym.swapaxes(DATA, 0, 1), label_names=None, context=context), auto_wiring=True)
    chain.bind([("data", x.shape)], for_training=False)
    chain.init_params()
    chain.forward(mx.io.DataBatch([mx.nd.array(x)]))
    close(chain.get_outputs()[0], x)


class Scaling(mx.operator.CustomOp):
    def __init__(self, description):
        super().__init__()
        self.description = description

    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0] * self.description.rows)


@mx.operator.register("scaled_by_rows")
class ScaledByRows(mx.operator.CustomOpProp):
    def infer_shape(self, in_shape):
        self.rows = in_shape[0][0]
        return in_shape, in_shape, []

    def create_operator(self, *_):
        return Scaling(self)


def test_a_custom_operator_is_never_asked_about_other_batch_sizes():
    x, module = draw(2, STEPS, WIDTH), predictor(mx.sym.Custom(DATA, op_type="scaled_by_rows"), STEPS)
    for _ in range(2):
        close(module.predict(mx.io.NDArrayIter(x, None, STEPS)), STEPS * x)


@pytest.mark.parametrize("base", [mx.io.ResizeIter, mx.io.NDArrayIter])
def test_a_subclass_of_an_iterator_need_not_have_its_attributes(base):
    x = draw(4, STEPS, WIDTH)

    class Own(base):
        last_batch_handle = "roll_over"

        def __init__(self):
            pass

        def __iter__(self):
            yield mx.io.DataBatch([mx.nd.array(x)], pad=1)

    close(predictor(DATA.reshape((-1, WIDTH)), 4).predict(Own(), reset=False), x[:3].reshape(-1, WIDTH))


def test_full_time_major_batches_are_stacked_as_on_stock_and_uneven_ones_joined():
    x, module = draw(8, STEPS, WIDTH), predictor(FORMS["time first"][0](), 4)
    close(module.predict(mx.io.NDArrayIter(x, None, 4)), np.concatenate([time_first(x[:4]), time_first(x[4:])]))
    close(module.predict(Batches([mx.io.DataBatch([mx.nd.array(part)]) for part in (x[:5], x[5:])])), time_first(x))
    close(module.predict(mxfix.SequenceIter(x, batch_size=4)), time_first(x))


def test_results_of_different_lengths_cannot_be_merged():
    batches = mxfix.SequenceIter([draw(2, WIDTH), draw(STEPS, WIDTH)])
    with refused("merge_batches", error=AssertionError):
        predictor(DATA * 2, 4).predict(batches)


@needs(1, 4)
def test_predict_takes_an_array_and_refuses_a_list_as_stock_does():
    x, module = draw(4, STEPS, WIDTH), predictor(DATA * 2, 4)
    close(module.predict(x), 2 * x)
    with mxfix.disabled(), pytest.raises(Exception) as stock:
        module.predict([x])
    with pytest.raises(stock.type):
        module.predict([x])


def test_an_iterator_that_rolls_rows_over_warns():
    x, module = draw(6, STEPS, WIDTH), predictor(DATA * 2, 4)
    with warned("roll_over"):
        module.predict(mx.io.NDArrayIter(x, None, 4, last_batch_handle="roll_over"))
    close(module.predict(mx.io.NDArrayIter(x, None, 3, last_batch_handle="roll_over")), 2 * x)


@mends("DataParallelExecutorGroup.get_outputs")
@pytest.mark.parametrize("rows", [6, 7])
@each_form
def test_several_devices_give_the_outputs_of_one(build, compute, axis, rows):
    x, module = draw(rows, STEPS, WIDTH), predictor(build(), rows, THREE)
    module.forward(mx.io.DataBatch([mx.nd.array(x)]))
    close(module.get_outputs()[0], compute(x))
    close(module.get_outputs(merge_multi_context=False)[0][0], compute(x[:2]))


@mends("DataParallelExecutorGroup.backward")
def test_gradients_are_divided_as_the_outputs_were_joined():
    x = draw(6, STEPS, WIDTH)
    module = predictor(FORMS["time first"][0](), 6, TWO, for_training=True, inputs_need_grad=True)
    module.forward(mx.io.DataBatch([mx.nd.array(x)]))
    module.backward(module.get_outputs())
    close(module.get_input_grads()[0], x)


def test_a_layout_on_the_output_is_obeyed():
    x, symbol = draw(4, STEPS, WIDTH), mx.sym.swapaxes(DATA, 0, 1, attr={"__layout__": "NTC"})
    module = predictor(symbol, 4, TWO)
    module.forward(mx.io.DataBatch([mx.nd.array(x)]))
    close(module.get_outputs()[0], np.concatenate([time_first(x[:2]), time_first(x[2:])]))
    with warned("batch axis"):
        module.predict(mx.io.NDArrayIter(x[:3], None, 4))


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda: mx.sym.concat(*steps(), dim=1).reshape((-1, WIDTH)), Placement(0, inner=STEPS)),
        (lambda: mx.sym.split(mx.sym.concat(*steps(), dim=0), num_outputs=STEPS, axis=0)[1], Placement(0)),
        (lambda: mx.sym.stack(*steps()), Placement(1)),
        (lambda: mx.sym.reverse(DATA, axis=1), Placement(0)),
        (lambda: mx.sym.reverse(DATA, axis=0), None),
        (lambda: mx.sym.sum(DATA, axis=0), None),
        (lambda: DATA.reshape((STEPS, -1, WIDTH)), None),
        (lambda: mx.sym.concat(*steps(), dim=0) + DATA.reshape((-1, WIDTH)), None),
        (lambda: mx.sym.split(DATA.reshape((-1, WIDTH)), num_outputs=STEPS, axis=0)[0], None),
        (lambda: mx.sym.dot(steps()[0], steps()[1], transpose_b=True), None),
        (lambda: mx.sym.repeat(DATA, 2, axis=0), None),
    ],
)
def test_a_placement_is_given_only_where_it_is_proven(build, expected):
    axes = BatchAxes(Internals(build()), lambda rows: {"data": (rows, STEPS, WIDTH)}, {"data": Placement(0)})
    assert axes.placements() == [expected]


def test_one_device_takes_a_time_major_gradient_whole():
    x, module = draw(5, STEPS, WIDTH), mx.mod.Module(DATA * 2, label_names=None)
    module.bind([mx.io.DataDesc("data", x.shape, layout="TNC")], inputs_need_grad=True)
    module.init_params()
    module.forward(mx.io.DataBatch([mx.nd.array(x)]))
    module.backward([mx.nd.array(x)])
    close(module.get_input_grads()[0], 2 * x)


def test_outputs_of_several_devices_are_put_in_order_all_together_or_not_at_all():
    x, (build, compute, _) = draw(4, STEPS, WIDTH), FORMS["time-major rows"]
    rows = build()
    module = predictor(mx.sym.Group([rows, mx.sym.tile(rows, (1, 2))]), 4, TWO)
    module.forward(mx.io.DataBatch([mx.nd.array(x)]))
    proven, unproven = module.get_outputs()
    close(unproven, np.tile(proven.asnumpy(), 2))
    module = predictor(mx.sym.Group([rows, mx.sym.sum(rows)]), 4, TWO)
    module.forward(mx.io.DataBatch([mx.nd.array(x)]))
    close(module.get_outputs()[0], compute(x))


def test_a_pad_of_ones_own_that_may_count_rows_of_the_output_is_left_to_stock():
    x, module = draw(8, STEPS, WIDTH), predictor(FORMS["batch-major rows"][0](), 8)
    with warned("pad may count rows"):
        close(module.predict(Batches([mx.io.DataBatch([mx.nd.array(x)], pad=2 * STEPS)])), x[:6].reshape(-1, WIDTH))
    close(module.predict(Batches([mx.io.DataBatch([mx.nd.array(x)], pad=1)])), x[:7].reshape(-1, WIDTH))
    close(module.predict(mx.io.NDArrayIter(x[: 8 - STEPS], None, 8)), x[: 8 - STEPS].reshape(-1, WIDTH))


def test_paired_outputs_are_cut_alike():
    rows = FORMS["time-major rows"][0]()
    module = predictor(mx.sym.Group([rows, mx.sym.tile(rows, (1, 2))]), 4)
    with warned("batch axis"):
        proven, unproven = module.predict(mx.io.NDArrayIter(draw(3, STEPS, WIDTH), None, 4))
    close(unproven, np.tile(proven.asnumpy(), 2))


@pytest.mark.parametrize("pads", [(0, 1, 2), None], ids=["padded", "SequenceIter"])
def test_predict_never_refuses_what_stock_merges(pads):
    module = predictor(mx.sym.Group([mx.sym.sum(DATA, axis=1), mx.sym.swapaxes(DATA, 0, 1)]), 4)
    arrays = [draw(4, length, WIDTH) for length in (7, 7, 5)]
    if pads:
        batches = Batches([mx.io.DataBatch([mx.nd.array(x)], pad=pad) for x, pad in zip(arrays, pads)], batch_size=4)
    else:
        batches = mxfix.SequenceIter([row for x in arrays for row in x], batch_size=4)
    with mxfix.disabled():
        expected = module.predict(batches)
    with warned("merged on the first axis"):
        for found, wanted in zip(module.predict(batches), expected):
            close(found, wanted.asnumpy())
