"""`configure(fuse_loops=True)`. The oracle is the same module with the switch off."""

import mxnet as mx
import numpy as np
import pytest
from models import (
    ONE,
    VERSION,
    VOCAB,
    assert_same_weights,
    batch,
    close,
    draw,
    infer,
    needs,
    on_one_and_two_devices,
    ready,
    step,
    weights,
)

import mxfix

S = mx.sym
WIDTH = 4
FUSES = VERSION >= (1, 3)


@pytest.fixture(autouse=True)
def switch_is_put_back():
    with mxfix.configure(fuse_loops=False):
        yield


def tagger(length, states=None):
    stack = mx.rnn.SequentialRNNCell()
    stack.add(mx.rnn.LSTMCell(WIDTH, prefix="low_"))
    with mx.AttrScope(__lr_mult__="0.5"):
        stack.add(mx.rnn.GRUCell(WIDTH, prefix="high_"))
    embedded = S.Embedding(S.var("data"), input_dim=VOCAB, output_dim=WIDTH, name="embed")
    outputs, last = stack.unroll(
        length, embedded, states and stack.begin_state(func=S.var, dtype="float32"), merge_outputs=True
    )
    scores = S.FullyConnected(S.reshape(outputs, (-1, WIDTH)), num_hidden=VOCAB, name="out")
    loss = S.SoftmaxOutput(scores, S.reshape(S.var("label"), (-1,)), name="softmax")
    return (S.Group([loss, *map(S.BlockGrad, last)]) if states else loss), ["data"], ["label"]


def sentences(rows, length, seed=0):
    ids = np.random.RandomState(seed).randint(0, VOCAB, (2, rows, length))
    return batch(ids[0], ids[1], key=length)


def plain(context=ONE, optimizer="sgd", module_options=None, **options):
    module = mx.mod.Module(*tagger(5), context=context, **(module_options or {}))
    return ready(module, (4, 5), (4, 5), optimizer, **options)


def predictor(**options):
    return plain(optimizer=None, for_training=False, **options)


def is_fused(module):
    return all("Op:RNN," in each.debug_str() for each in getattr(module, "_curr_module", module)._exec_group.execs)


def with_and_without(program):
    """What the program returns with the switch on, and with it off."""
    with mxfix.configure(fuse_loops=True):
        fused = program(FUSES)
    return fused, program(False)


@on_one_and_two_devices
def test_a_module_trains_the_same_weights_at_any_batch_size(context):
    def train(fused):
        module = plain(context, module_options={"fixed_param_names": ["low_h2h_weight", "low_h2h_bias"]})
        for seed, rows in enumerate([4, 3, 6, 4]):
            step(module, sentences(rows, 5, seed))
            assert is_fused(module) == fused
        assert "RNN" not in module.symbol.debug_str()
        return weights(module)

    assert_same_weights(*with_and_without(train))


def test_buckets_train_the_same_weights_and_save_the_users_graph(tmp_path):
    def train(fused):
        module = ready(mx.mod.BucketingModule(tagger, 6), (4, 6), (4, 6), "adam")
        for seed, length in enumerate([6, 3, 2, 5, 3]):
            step(module, sentences(4, length, seed))
            assert is_fused(module) == (fused and length > 2)
        mx.model.save_checkpoint(str(tmp_path / "model"), 1, module.symbol, *module.get_params())
        assert '"RNN"' not in (tmp_path / "model-symbol.json").read_text()
        return weights(module)

    assert_same_weights(*with_and_without(train))


@pytest.mark.filterwarnings("ignore:unrolled again")
def test_a_graph_that_is_unrolled_again_is_fused_too():
    def predict(fused):
        module = predictor()
        outputs = {length: infer(module, sentences(2, length)) for length in (5, 7, 4)}
        assert is_fused(module) == fused
        return outputs

    assert_same_weights(*with_and_without(predict))


@pytest.mark.filterwarnings("ignore:input partly used")
def test_a_loop_over_slices_still_reads_only_its_own_steps_of_longer_data():
    def predict(fused):
        data = S.var("data")
        last = mx.rnn.GRUCell(WIDTH).unroll(4, [S.slice_axis(data, 1, t, t + 1) for t in range(4)])[0][-1]
        module = ready(mx.mod.Module(last, ["data"], None), (2, 4, 3), for_training=False)
        outputs = {length: infer(module, batch(np.cos(np.arange(6.0 * length)).reshape(2, -1, 3))) for length in (4, 6)}
        assert is_fused(module) == fused
        return outputs

    assert_same_weights(*with_and_without(predict))


@needs(1, 7)  # earlier versions add the gradients of five steps wrongly
def test_the_switch_can_be_turned_at_any_time_with_gradients_half_added():
    def train(turning):
        module = plain(grad_req="add")
        for seed in range(4):
            mxfix.configure(fuse_loops=turning and seed % 2 == 0)
            module.forward_backward(sentences(4, 5, seed))
            assert is_fused(module) == (FUSES and turning and seed % 2 == 0)
        module.update()
        return weights(module)

    assert_same_weights(train(turning=True), train(turning=False))


def test_training_goes_on_after_disable_even_at_another_batch_size():
    def train(fused):
        module = plain()
        step(module, sentences(4, 5))
        with mxfix.disabled():
            step(module, sentences(2, 5))
            return weights(module)

    assert_same_weights(*with_and_without(train))


def test_states_are_carried_from_batch_to_batch():
    def train(fused):
        network, data, labels = tagger(5, states=True)
        states = [name for name in network.list_arguments() if "begin_state" in name]
        module = ready(mx.mod.Module(network, data, labels, state_names=states), (4, 5), (4, 5), "sgd")
        module.set_states(value=0.5)
        for seed in range(3):
            step(module, sentences(4, 5, seed))
            module.set_states(states=module.get_outputs(merge_multi_context=False)[1:])
        assert is_fused(module) == fused
        return weights(module)

    assert_same_weights(*with_and_without(train))


def test_gradients_of_the_input_are_the_same():
    values = draw(5, 2, 3)

    def gradient(fused):
        cell = mx.rnn.BidirectionalCell(mx.rnn.GRUCell(WIDTH, "l_"), mx.rnn.LSTMCell(WIDTH, "r_"))
        network = S.MakeLoss(cell.unroll(5, S.var("data"), layout="TNC", merge_outputs=True)[0])
        shapes = [mx.io.DataDesc("data", values.shape, layout="TNC")]
        module = ready(mx.mod.Module(network, ["data"], None), shapes, inputs_need_grad=True)
        module.forward(mx.io.DataBatch([mx.nd.array(values)]), is_train=False)  # as for a saliency map
        module.backward()
        assert is_fused(module) == fused
        return module.get_input_grads()[0].asnumpy()

    close(*with_and_without(gradient))


def test_a_predictor_follows_its_weights():
    def predict(fused):
        trainer, data = plain(), sentences(4, 5)
        sharer, loner = mx.mod.Module(*tagger(5)), predictor()
        sharer.bind(trainer.data_shapes, trainer.label_shapes, for_training=False, shared_module=trainer)
        outputs = {}
        for turn in range(3):
            outputs[turn, "shared"], outputs[turn, "set"] = infer(sharer, data), infer(loner, data)
            step(trainer, data)
            loner.set_params(*trainer.get_params())
        assert is_fused(sharer) == is_fused(loner) == fused
        return outputs

    assert_same_weights(*with_and_without(predict))


def test_outputs_that_were_taken_before_the_first_batch_receive_each_result():
    outputs, states = mx.rnn.LSTMCell(WIDTH).unroll(5, S.var("data"), merge_outputs=True)

    def read(fused):
        module = ready(mx.mod.Module(S.Group([outputs, *states]), ["data"], None), (2, 5, 3), for_training=False)
        held, seen = module.get_outputs(), []
        for scale, setting in enumerate([mxfix.configure, mxfix.configure, mxfix.disabled], 1):
            with setting():
                module.forward(batch(np.full((2, 5, 3), scale)))
                seen += [each.asnumpy() for each in held]
        assert is_fused(module) == fused
        return seen

    for actual, expected in zip(*with_and_without(read)):
        close(actual, expected)


@needs(1, 3)
def test_a_predictor_packs_once_for_each_change_and_stays_right_under_disable():
    mxfix.configure(fuse_loops=True)
    network = mx.rnn.LSTMCell(WIDTH).unroll(5, S.var("data"), merge_outputs=True)[0]
    module, data = ready(mx.mod.Module(network, ["data"], None), (2, 5, 3), for_training=False), batch(draw(2, 5, 3))
    first = infer(module, data)
    packer, runs = module._exec_group.execs[0].forward.packer, []
    packer.forward = lambda run=packer.forward: runs.append(run())
    close(infer(module, data), first)
    assert not runs
    before = {name: mx.nd.array(value) for name, value in weights(module).items()}
    module.set_params({name: 0 * value for name, value in before.items()}, {})
    assert not infer(module, data).any() and not infer(module, data).any() and len(runs) == 1
    with mxfix.disabled():
        module.set_params(before, {})
        close(infer(module, data), first)
    close(infer(module, data), first)


@pytest.mark.parametrize("make", [plain, lambda: ready(mx.mod.BucketingModule(tagger, 5), (4, 5), (4, 5), "sgd")])
def test_a_monitor_sees_the_cells(make):
    mxfix.configure(fuse_loops=True)
    module, monitor = make(), mx.monitor.Monitor(1, pattern="low_t3_h2h_output")
    step(module, sentences(4, 5))
    module.install_monitor(monitor)
    monitor.tic()
    step(module, sentences(4, 5))
    assert [name for _, name, _ in monitor.toc()] == ["low_t3_h2h_output"]


def test_word_ids_may_be_integers():
    def predict(fused):
        module = mx.mod.Module(*tagger(5))
        ready(module, [mx.io.DataDesc("data", (4, 5), "int32")], (4, 5), for_training=False)
        assert is_fused(module) == fused
        return infer(module, sentences(4, 5))

    close(*with_and_without(predict))


def test_float64_is_left_to_the_cells():
    mxfix.configure(fuse_loops=True)
    cell = mx.rnn.GRUCell(WIDTH)
    network = cell.unroll(4, S.var("data"), [S.zeros((2, WIDTH), dtype="float64")])[0][-1]
    module = ready(mx.mod.Module(network, ["data"], None), [mx.io.DataDesc("data", (2, 4, 3), "float64")])
    assert infer(module, batch(draw(2, 4, 3))).dtype == "float64" and not is_fused(module)
