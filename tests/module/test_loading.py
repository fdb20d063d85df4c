"""New weights are written whole or not at all, in whichever packing they come."""

import collections
import pickle
import warnings

import mxnet as mx
import numpy as np
import pytest
from models import (
    VERSION,
    arrays,
    assert_same_weights,
    batch,
    close,
    dense,
    draw,
    infer,
    mends,
    needs,
    ready,
    refused,
    warned,
    weights,
)

import mxfix
from mxfix.checkpoint import formats

X = np.cos(np.arange(10)).reshape(2, 5)


@pytest.fixture
def prefix(tmp_path):
    return str(tmp_path / "model")


def classifier(classes=3, kind="plain"):
    def body():
        return mx.sym.BatchNorm(dense(mx.sym.var("data"), "body", 4), name="norm")

    if kind == "chain":
        module = mx.mod.SequentialModule().add(mx.mod.Module(body(), label_names=None))
        module.add(mx.mod.Module(dense(mx.sym.var("data"), "head", classes), label_names=None), auto_wiring=True)
    elif kind == "buckets":
        module = mx.mod.BucketingModule(lambda key: (dense(body(), "head", classes), ["data"], []), 0)
    else:
        module = mx.mod.Module(dense(body(), "head", classes), label_names=None)
    return ready(module, (2, 5), for_training=False)


def doubled(module):
    return [{name: array * 2 + 1 for name, array in held.items()} for held in module.get_params()]


def state_of(module):
    return {**weights(module), "output": infer(module, batch(X, key=0))}


WRITES = {
    "set_params": lambda module, params: module.set_params(*params),
    "partial": lambda module, params: module.set_params(*params, allow_missing=True, allow_extra=True),
    "init_params": lambda module, params: module.init_params(mx.init.One(), *params, True, True),
}


@mends("Module.init_params", "Module.set_params", "SequentialModule.init_params")
def test_a_misshapen_weight_is_named_and_nothing_is_written():
    for kind in ("plain", "buckets", "chain"):
        module = classifier(kind=kind)
        before = state_of(module)
        for write in WRITES.values():
            with refused("head_weight", r"\(17, 4\)", r"\(3, 4\)", error=mxfix.CheckpointError):
                write(module, doubled(classifier(17)))
            assert_same_weights(state_of(module), before)


def test_one_message_names_every_problem_and_shows_a_call_that_loads_the_rest():
    module, (arg_params, aux_params) = classifier(), doubled(classifier(17))
    aux_params["norm_running_var"] = aux_params.pop("norm_moving_var")
    with refused("head_weight", "norm_moving_var.* missing.*norm_running_var", "norm_running_var.* surplus") as caught:
        module.set_params(arg_params, aux_params)
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), mxfix.ShapeError)
    before = weights(module)
    shown = "\n".join(line.strip() for line in str(caught.value).splitlines()[-2:])
    exec(shown, {"module": module, "arg_params": arg_params, "aux_params": aux_params})
    close(weights(module)["body_weight"], arg_params["body_weight"].asnumpy())
    close(weights(module)["head_weight"], before["head_weight"])


@pytest.mark.parametrize(
    "write",
    [
        lambda module, args, aux: module.set_params(args, {}),
        lambda module, args, aux: module.set_params(args, None),
        lambda module, args, aux: module.set_params({**args, "more": args["head_weight"]}, aux, allow_missing=True),
        lambda module, args, aux: module.set_params({**args, "head_weight": np.ones((3, 4))}, aux),
        lambda module, args, aux: module.set_params({**args, "head_weight": mx.nd.ones((1, 4))}, aux),
        lambda module, args, aux: module.set_params({**args, "head_weight": mx.nd.ones(12)}, aux, allow_missing=True),
    ],
)
def test_a_refusal_is_of_the_class_that_stock_raises(write):
    module = classifier()
    with mxfix.disabled("checkpoints"), pytest.raises(Exception) as on_stock:
        write(classifier(), *doubled(module))
    assert not isinstance(on_stock.value, mxfix.MxfixError)
    before = state_of(module)
    with pytest.raises(on_stock.type):
        write(module, *doubled(module))
    assert_same_weights(state_of(module), before)


class Lazy(collections.UserDict):
    reads = 0

    def __getitem__(self, name):
        self.reads += 1
        return super().__getitem__(name)


def test_what_stock_accepts_is_written_as_on_stock():
    def program():
        module = classifier()
        args, aux = doubled(module)
        lazy, surplus = Lazy(args), {"notes": "anything", "lstm_parameters": mx.nd.ones(3)}
        module.set_params({**args, **surplus}, {**aux, **surplus})
        module.set_params(lazy, aux)
        module.set_params({"data": mx.nd.ones((2, 5)), **surplus}, None, allow_missing=True, allow_extra=True)
        module.set_params({"head_weight": mx.nd.ones((3, 4), dtype="float64")}, {}, allow_missing=True)
        return {**state_of(module), "reads": lazy.reads}

    with mxfix.disabled():
        expected = program()
    assert_same_weights(program(), expected)


def test_an_initializer_that_stops_halfway_changes_nothing():
    module = classifier()
    before = state_of(module)
    with pytest.raises(ValueError, match="did not match"):
        module.init_params(mx.init.Mixed(["body.*"], [mx.init.One()]), force_init=True)
    assert_same_weights(state_of(module), before)


def test_an_initial_state_that_was_not_declared_is_refused_with_the_names_to_write():
    def bound(**options):
        start = [mx.sym.var(name, shape=(2, 4)) for name in ("hidden", "cell")]
        steps, _ = mx.rnn.LSTMCell(4, "lstm_").unroll(3, mx.sym.var("data"), start, merge_outputs=True)
        module = mx.mod.Module(steps, label_names=None, **options)
        module.bind([("data", (2, 3, 5))], for_training=False)
        return module

    declared = bound(state_names=["hidden", "cell"])
    declared.init_params()
    for write in (lambda module: module.init_params(), lambda module: module.set_params(*declared.get_params())):
        with refused(r"state_names=\['hidden', 'cell'\]"):
            write(bound())
    learned = bound()
    learned.init_params(arg_params=arrays({"hidden": draw(2, 4), "cell": draw(2, 4)}), allow_missing=True)
    assert "hidden" in weights(learned)


@pytest.mark.parametrize("bucketing", [False, True])
@pytest.mark.parametrize("given", [True, False], ids=["set", "initialised"])
def test_a_label_that_was_not_listed_needs_no_value(given, bucketing):
    symbol = mx.sym.SoftmaxOutput(dense(mx.sym.var("data"), width=3), name="prob")
    module = mx.mod.Module(symbol, label_names=None)
    module = mx.mod.BucketingModule(lambda key: (symbol, ["data"], []), 2) if bucketing else module
    module.bind([("data", (2, 5))], for_training=False)
    if given:
        module.set_params(arrays({"fc_weight": draw(3, 5)}), {})
    else:
        module.init_params(mx.init.Xavier())
    assert list(weights(module)) == ["fc_weight"]
    for x in (X, X[:1], draw(7, 5)):
        scores = np.exp(x.dot(weights(module)["fc_weight"].T))
        close(infer(module, batch(x, key=len(x))), scores / scores.sum(axis=1, keepdims=True))


def test_training_without_a_label_that_was_not_listed_warns():
    symbol = mx.sym.SoftmaxOutput(dense(mx.sym.var("data"), width=3), name="prob")
    module = ready(mx.mod.Module(symbol, label_names=None), (2, 5), optimizer="sgd")
    with warned("prob_label", "zeros"):
        module.forward_backward(batch(X))
        module.update()
    fed = ready(mx.mod.Module(symbol, label_names=None), (2, 5), optimizer="sgd")
    with warnings.catch_warnings():
        warnings.simplefilter("error", mxfix.MxfixWarning)
        fed.forward_backward(mx.io.DataBatch([mx.nd.array(X)], [mx.nd.array([0, 1])]))
        fed.update()


def test_a_label_that_is_given_a_value_stays_a_weight():
    module = mx.mod.Module(mx.sym.SoftmaxOutput(dense(mx.sym.var("data"), width=3), name="prob"), label_names=None)
    module.bind([("data", (2, 5))])
    given = {"fc_weight": draw(3, 5), "prob_label": np.array([2, 1])}
    module.set_params(arrays(given), {})
    assert_same_weights(module, given)


LOADS = {
    "BaseModule.load_params": lambda prefix: classifier().load_params(prefix + "-0001.params"),
    "load_checkpoint": lambda prefix: mx.mod.Module.load(prefix, 1, label_names=None),
    "load_params": lambda prefix: getattr(mx.model, "load_params", mx.model.load_checkpoint)(prefix, 1),
}


@mends("BaseModule.load_params", "load_params")
def test_a_truncated_or_foreign_file_is_refused_by_name(prefix, tmp_path):
    classifier().save_checkpoint(prefix, 1)
    path = tmp_path / "model-0001.params"
    whole = path.read_bytes()
    for content, flaw in [(whole[:-1], "cut short"), (whole[:99], "cut short"), (b"", "cut short"), (b"<html>", "not")]:
        path.write_bytes(content)
        for load in LOADS.values():
            with refused("model-0001.params", flaw, error=mxfix.CheckpointError):
                load(prefix)


def test_every_kind_of_array_is_walked_to_its_end(tmp_path):
    path = tmp_path / "arrays"
    saved = {f"arg:{kind}": mx.nd.ones((2, 3), dtype=kind) for kind in ("float16", "float64", "uint8", "int32")}
    for kind in ("row_sparse", "csr"):
        saved[f"arg:{kind}"] = mx.nd.array([[0, 0], [1, 2]]).tostype(kind)
        saved[f"aux:empty {kind} é"] = mx.nd.zeros((2, 2), stype=kind)
    mx.nd.save(str(path), saved)
    whole = path.read_bytes()
    assert sum(map(len, formats.read_params(path))) == len(saved)
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        assert formats.arrays_are_cut_short(str(path)), length


@mends("load_checkpoint", "BaseModule.load_params")
def test_names_without_a_kind_are_sorted_by_the_graph(prefix):
    saved, other = classifier(), classifier()
    saved.set_params(*doubled(saved))
    saved.save_checkpoint(prefix, 1)
    mx.nd.save(prefix + "-0001.params", arrays(weights(saved)))
    other.load_params(prefix + "-0001.params")
    for module in (other, loaded(prefix, (2, 5))):
        assert_same_weights(state_of(module), state_of(saved))


def loaded(prefix, shape):
    module = mx.mod.Module.load(prefix, 1, label_names=None)
    module.bind([("data", shape)], for_training=False)
    return module


def recurrent(cell):
    steps, _ = cell.unroll(3, mx.sym.var("data"), layout="TNC", merge_outputs=True)
    return ready(mx.mod.Module(steps, label_names=None), [mx.io.DataDesc("data", (3, 2, 5), layout="TNC")])


def blank(cell):
    module = recurrent(cell)
    module.set_params({name: array * 0 for name, array in module.get_params()[0].items()}, {})
    return module


@needs(1, 3)
@pytest.mark.parametrize("mode", ["lstm", "gru", "rnn_tanh"])
@pytest.mark.parametrize("bidirectional", [False, True])
def test_weights_in_any_packing_load_into_any_graph(bidirectional, mode, prefix):
    fused = mx.rnn.FusedRNNCell(4, num_layers=2, mode=mode, bidirectional=bidirectional, prefix="rnn_")
    saved, data_batch = recurrent(fused), batch(draw(3, 2, 5))
    flat = saved.get_params()[0]
    by_gate = fused.unpack_weights(flat)
    for given in (flat, by_gate, fused.unfuse().pack_weights(by_gate)):
        for cell, allow_missing in [(fused, False), (fused.unfuse(), True)]:
            module = blank(cell)
            module.set_params(given, {}, allow_missing=allow_missing)
            close(infer(module, data_batch), infer(saved, data_batch))


@pytest.mark.parametrize("fused", [False, pytest.param(True, marks=needs(1, 3))])
def test_what_save_rnn_checkpoint_wrote_loads_without_the_cell_and_still_with_it(fused, prefix):
    cell = mx.rnn.FusedRNNCell(4, prefix="lstm_") if fused else mx.rnn.LSTMCell(4, "lstm_")
    saved, other, data_batch = recurrent(cell), blank(cell), batch(draw(3, 2, 5))
    mx.rnn.save_rnn_checkpoint(cell, prefix, 1, saved.symbol, *saved.get_params())
    other.load_params(prefix + "-0001.params")
    for module in (other, loaded(prefix, (3, 2, 5))):
        close(infer(module, data_batch), infer(saved, data_batch))
    assert sorted(mx.rnn.load_rnn_checkpoint(cell, prefix, 1)[1]) == sorted(weights(saved))


ALLOWING = {
    "set_params": lambda module, given: module.set_params(given, {}, allow_missing=True, allow_extra=True),
    "init_params": lambda module, given: module.init_params(mx.init.Zero(), given, allow_missing=True, force_init=True),
}


@pytest.mark.parametrize("load", ALLOWING.values(), ids=list(ALLOWING))
def test_gates_that_stock_would_leave_out_are_loaded_if_they_fit(load):
    cell = mx.rnn.GRUCell(4, "gru_")
    saved, module, wider = recurrent(cell), blank(cell), blank(mx.rnn.GRUCell(6, "gru_"))
    for each in (module, wider):
        load(each, cell.unpack_weights(saved.get_params()[0]))
    assert_same_weights(module, saved)
    assert not weights(wider)["gru_i2h_weight"].any()


def test_a_checkpoint_with_a_surplus_weight_is_refused_by_name_at_the_bind(prefix):
    module = classifier()
    args, aux = module.get_params()
    args = {name.replace("head_", "heads_"): array for name, array in args.items()}
    mx.model.save_checkpoint(prefix, 1, module.symbol, args, aux)
    with refused("heads_weight.* surplus.*head_weight", error=ValueError), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "weights missing")
        loaded(prefix, (2, 5))


@needs(1, 4)
def test_a_gluon_export_loads_into_its_own_graph_and_into_a_fused_cells(prefix):
    layer, x = mx.gluon.nn.HybridSequential(), draw(3, 2, 5)
    layer.add(mx.gluon.rnn.LSTM(4, num_layers=2, bidirectional=True, prefix="lstm_"))
    layer.initialize(mx.init.Uniform(0.5))
    layer.hybridize()
    expected = layer(mx.nd.array(x)).asnumpy()
    layer.export(prefix, 1)
    of_cell = blank(mx.rnn.FusedRNNCell(4, num_layers=2, bidirectional=True, prefix="lstm_"))
    of_cell.load_params(prefix + "-0001.params")
    for module in (of_cell, loaded(prefix, (3, 2, 5))):
        close(infer(module, batch(x)), expected)


def follow(error, module, arg_params, aux_params):
    shown = "\n".join(line.strip() for line in str(error).splitlines()[-2:])
    exec(shown, {"module": module, "arg_params": arg_params, "aux_params": aux_params})


def test_a_checkpoint_with_another_head_points_to_fine_tuning(prefix):
    module, params = classifier(), doubled(classifier(17))
    mx.model.save_checkpoint(prefix, 1, module.symbol, *params)
    with refused("head_weight", r"\(17, 4\)", r"\(3, 4\)", "fine-tune", error=mxfix.ShapeError) as caught:
        loaded(prefix, (2, 5))
    follow(caught.value, module, *mx.model.load_checkpoint(prefix, 1)[1:])
    close(weights(module)["body_weight"], params[0]["body_weight"].asnumpy())


def test_the_call_that_is_shown_leaves_out_gates_of_another_size():
    cell, module = mx.rnn.GRUCell(4, "gru_"), blank(mx.rnn.GRUCell(6, "gru_"))
    gates = cell.unpack_weights(recurrent(cell).get_params()[0])
    with refused("gru_i2h_weight", r"\(12, 5\)", r"\(18, 5\)") as caught:
        module.set_params(gates, None)
    follow(caught.value, module, gates, None)
    assert not weights(module)["gru_i2h_weight"].any()


def test_any_value_that_is_no_array_is_refused_before_the_first_is_written():
    module = classifier()
    before, (args, aux) = state_of(module), doubled(module)
    with refused("head_weight.* Parameter"):
        module.set_params({**args, "head_weight": mx.gluon.Parameter("weight")}, aux)
    assert_same_weights(state_of(module), before)


@mends("Module.load")
def test_a_weight_that_a_checkpoint_lacks_warns_and_can_be_set_afterwards(prefix):
    saved = classifier()
    args, aux = (dict(held) for held in saved.get_params())
    head = {"head_weight": args.pop("head_weight")}
    mx.model.save_checkpoint(prefix, 1, saved.symbol, args, aux)
    with warned("head_weight", "model-0001.params"):
        module = loaded(prefix, (2, 5))
    module.set_params(head, {}, allow_missing=True)
    module.init_params(None, args, aux, allow_missing=True, force_init=True)
    close(infer(module, batch(X)), infer(saved, batch(X, key=0)))


def test_a_label_that_was_saved_as_a_weight_may_have_another_batch_size():
    module = mx.mod.Module(mx.sym.SoftmaxOutput(dense(mx.sym.var("data"), width=3), name="prob"), label_names=None)
    module.bind([("data", (2, 5))], for_training=False)
    module.set_params(arrays({"fc_weight": np.zeros((3, 5)), "prob_label": np.zeros(7)}), {})
    close(infer(module, batch(X)), np.full((2, 3), 1 / 3))


def test_a_predictor_needs_no_shape_for_a_label_that_is_split_and_joined():
    label = mx.sym.concat(*mx.sym.split(mx.sym.var("label"), 4, squeeze_axis=True), dim=0)
    module = mx.mod.Module(mx.sym.SoftmaxOutput(mx.sym.reshape(mx.sym.var("data"), (-1, 3)), label), label_names=None)
    ready(module, (2, 4, 3), for_training=False)
    for rows in (2, 5):
        close(infer(module, batch(np.zeros((rows, 4, 3)))), np.full((rows * 4, 3), 1 / 3))


def test_buckets_that_were_set_with_allow_missing_predict_at_any_batch_size():
    symbol = mx.sym.SoftmaxOutput(dense(mx.sym.var("data"), width=3), name="prob")
    module = mx.mod.BucketingModule(lambda key: (symbol, ["data"], []), 0)
    module.bind([("data", (2, 5))], for_training=False)
    module.set_params(arrays({"fc_weight": np.zeros((3, 5))}), {}, allow_missing=True)
    for key, rows in [(1, 2), (2, 3), (0, 4), (1, 5), (3, 2)]:
        close(infer(module, batch(draw(rows, 5), key=key)), np.full((rows, 3), 1 / 3))
    assert not weights(module)["fc_weight"].any()


@needs(1, 3)
@mends("HybridBlock.export", when=VERSION >= (1, 8))
def test_a_block_that_was_loaded_exports_its_weights(prefix):
    saved = classifier()
    saved.save_checkpoint(prefix, 0)
    block = mx.gluon.SymbolBlock.imports(prefix + "-symbol.json", ["data"], prefix + "-0000.params")
    block.export(prefix + "2")
    assert sorted(mx.nd.load(prefix + "2-0000.params")) == sorted(mx.nd.load(prefix + "-0000.params"))
    again = mx.gluon.SymbolBlock.imports(prefix + "2-symbol.json", ["data"], prefix + "2-0000.params")
    close(again(mx.nd.array(X)), infer(saved, batch(X)))


def mxnet_loads(path):
    try:
        mx.nd.load(str(path))
    except mx.base.MXNetError:
        return False
    return True


@pytest.mark.parametrize("stype", ["row_sparse", "csr"])
@pytest.mark.parametrize("rows_before", [0, 1, 6])
def test_the_walk_agrees_with_mxnets_loader_on_a_sparse_array_that_is_still_being_computed(
    stype, rows_before, tmp_path
):
    path, square = tmp_path / "arrays", mx.nd.ones((600, 600))
    array = mx.nd.array(np.arange(6).reshape(6, 1).repeat(2, 1) < rows_before).tostype(stype)
    array.wait_to_read()
    values = mx.nd.dot(mx.nd.dot(square, square), square)[:6, :2] * 0 + mx.nd.array([[1, 2], [0, 0]] * 3)
    mx.nd.cast_storage(values, stype, out=array)
    mx.nd.save(str(path), {"arg:weight": array, "arg:next": mx.nd.ones((2,))})
    whole = path.read_bytes()
    close(formats.read_params(path).arguments["weight"], values.asnumpy())
    for content in [whole + b"more", *(whole[:length] for length in range(0, len(whole), 7))]:
        path.write_bytes(content)
        assert (formats.flaw_of_arrays(str(path)) is None) == mxnet_loads(path)
