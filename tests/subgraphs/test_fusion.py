"""Partitioning never changes a value. The oracle is the same graph without a backend."""

import copy
import json
import os

import mxnet as mx
import numpy as np
import pytest
from fusable import SHAPE, WAYS, S, Trial, backend, error, network
from models import batch, close, infer, mends, needs, ready, refused

import mxfix
from mxfix.cli import main
from mxfix.graph.listings import outline
from mxfix.graph.symbols import graph_of
from mxfix.host.graphs import stock_partition
from mxfix.subgraphs.partitioning import fusion
from mxfix.subgraphs.partitioning.checking import Checked, Partitioning, faults
from mxfix.testing import assert_same_outputs

pytestmark = needs(1, 8)
TRIALS = 5_000 if os.environ.get("MXFIX_PROFILE") == "long" else 160
DATA = S.var("data")


def conv(x, name=None, **options):
    return S.Convolution(x, kernel=(3, 3), pad=(1, 1), num_filter=6, name=name, **options)


def dense(x, name=None):
    return S.FullyConnected(x, num_hidden=6, flatten=False, name=name)


def relu(x, name=None):
    return S.Activation(x, act_type="relu", name=name)


def residual():
    trunk = conv(DATA, "stem")
    return trunk + conv(relu(trunk, "first_relu"), "branch")


def also_an_output(layer):
    return S.Group([relu(layer), layer])


def doubled(x):
    return x + x


FLAWED = {
    "a sum reads the value before the ReLU": residual,
    "a convolution is an output too": lambda: also_an_output(conv(DATA)),
    "a dense layer is an output too": lambda: also_an_output(dense(DATA)),
    "a value is added to itself": lambda: doubled(conv(DATA)),
    "a name holds a line break": lambda: also_an_output(conv(DATA, "two\nlines", weight=S.var("w"), no_bias=True)),
    "BatchNorm over another axis": lambda: S.BatchNorm(conv(DATA), axis=3),
    "BatchNorm gives its statistics": lambda: S.BatchNorm(conv(DATA), output_mean_var=True),
    "weights come from the data": lambda: S.FullyConnected(
        DATA, DATA.mean((0, 2)), num_hidden=6, no_bias=True, flatten=False
    ),
}


def operators(executor):
    return [node.op for node in graph_of(executor.get_optimized_symbol()).nodes if not node.is_variable]


@pytest.mark.parametrize("way", WAYS[:-1])
@pytest.mark.parametrize("flaw", FLAWED)
def test_what_stock_fuses_wrongly_is_right_in_every_way_of_partitioning(flaw, way, mxfix_events):
    trial = Trial(FLAWED[flaw]())
    assert error(getattr(trial, way)(), trial.unfused()) < 1e-5
    assert "operators kept apart" in [event.cause for event in mxfix_events]


@pytest.mark.parametrize(
    "way",
    [
        pytest.param("bound", id="bind"),
        pytest.param("reshaped", id="simple_bind"),
        pytest.param("on_request", id="get_backend_symbol"),
        pytest.param("optimized", id="optimize_for"),
    ],
)
def test_without_the_group_the_sum_is_wrong_as_on_stock(way):
    trial = Trial(residual())
    with mxfix.disabled("partitioning"):
        assert error(getattr(trial, way)(), trial.unfused()) > 0.1


@needs(1, 9)
def test_two_identities_in_a_row_do_not_become_a_new_input():
    trial = Trial(conv(S.Dropout(S.identity(DATA))))
    assert stock_partition(trial.symbol, "MKLDNN").list_inputs() != trial.symbol.list_inputs()
    assert max(error(way(), trial.unfused()) for way in (trial.bound, trial.on_request)) < 1e-5


@pytest.mark.parametrize("first", range(0, TRIALS, 40))
def test_random_networks_give_the_same_fused_and_unfused(first):
    for seed in range(first, first + 40):
        way = WAYS[seed % len(WAYS)]
        trial = Trial(network(seed, quantized=True)).without_pairs() if way == "quantized" else Trial(network(seed))
        assert error(getattr(trial, way)(), trial.unfused()) < (0.2 if way == "quantized" else 1e-3), (seed, way)


def test_a_valid_partition_is_stocks_own_and_a_graph_without_hazards_has_no_other():
    valid = 0
    for seed in range(60):
        trial, how = Trial(network(seed)), Partitioning("MKLDNN")
        graph = graph_of(trial.symbol)
        hazards = fusion.hazards(graph)
        assert set(hazards) <= set(fusion.hazards(outline(trial.symbol.debug_str(), fusion.READS_ATTRIBUTES_OF)))
        if faults(graph, graph_of(stock_partition(trial.symbol, "MKLDNN")), how):
            assert hazards
        elif max(map(len, graph.readers)) <= 2:  # with more readers, stock is not the same each time
            with mxfix.disabled():
                expected = operators(trial.executor(trial.symbol)), trial.bound()
            assert operators(trial.executor(trial.symbol)) == expected[0]
            assert error(trial.bound(), expected[1]) == 0
            valid += 1
    assert valid > 15


@pytest.mark.parametrize(
    "build",
    [
        lambda: S.BatchNorm(conv(DATA), axis=-3),
        lambda: relu(conv(DATA, bias=S.zeros_like(DATA.sum((0, 2, 3))))),
    ],
)
def test_what_only_looks_like_a_hazard_is_fused(build):
    trial = Trial(build())
    with mxfix.disabled():
        expected = operators(trial.executor(trial.symbol))
    assert operators(trial.executor(trial.symbol)) == expected
    assert error(trial.bound(), trial.unfused()) < 1e-5


def test_a_graph_that_is_spread_over_devices_is_checked_too():
    with mx.AttrScope(ctx_group="first"):
        trunk = conv(DATA)
    with mx.AttrScope(ctx_group="second"):
        trial = Trial(trunk + conv(relu(trunk), "far"))
    arrays, devices = {**trial.weights, "data": trial.inputs[0].copy()}, {"first": mx.cpu(0), "second": mx.cpu(1)}
    arrays = {name: array.as_in_context(mx.cpu(int(name.startswith("far")))) for name, array in arrays.items()}
    executor = trial.symbol.bind(mx.cpu(), arrays, group2ctx=devices)
    assert error(trial.answers(lambda x: executor.forward(data=x)), trial.unfused()) < 1e-5


def test_only_the_operators_at_fault_stay_apart_and_the_symbol_stays_the_users():
    trial = Trial(relu(conv(residual(), "head"), "last"))
    before, executor = trial.symbol.tojson(), trial.executor(trial.symbol)
    assert [op for op in operators(executor) if op != "BlockGrad"].count("Activation") == 1
    assert list(executor.output_dict) == ["last_output"]
    assert trial.symbol.tojson() == before
    assert "BlockGrad" not in trial.symbol.get_backend_symbol("MKLDNN").tojson()


@pytest.mark.parametrize("is_prefused", [False, True])
def test_a_weight_that_is_an_input_of_the_module_is_read_at_every_call(is_prefused):
    scores = S.FullyConnected(S.var("query"), S.var("keys"), num_hidden=2, no_bias=True)
    scores = scores.get_backend_symbol("MKLDNN") if is_prefused else scores
    module = ready(
        mx.mod.Module(scores, ["query", "keys"], None), [("query", (2, 3)), ("keys", (2, 3))], for_training=False
    )
    for width, value in ((3, 1), (3, 2), (4, 3), (4, 4)):
        module.forward(mx.io.DataBatch([mx.nd.ones((2, width)), mx.nd.full((2, width), value)]))
        close(module.get_outputs()[0], np.full((2, 2), width * value))


@mends("Executor.forward")
@pytest.mark.parametrize("layer", [S.BatchNorm, S.Dropout])
def test_a_predictor_that_is_run_in_training_mode_trains_its_layers(layer):
    def outputs():
        module = ready(
            mx.mod.Module(layer(conv(DATA, "conv"), name="layer"), label_names=None), SHAPE, for_training=False
        )
        example = batch(np.arange(np.prod(SHAPE)).reshape(SHAPE) % 7)
        before = infer(module, example)
        mx.random.seed(0)
        module.forward(example, is_train=True)
        return [before, module.get_outputs()[0].asnumpy(), infer(module, example)]

    with backend("NONE"):
        expected = outputs()
    assert error(outputs(), expected) < 1e-4


@pytest.mark.parametrize("how", ["copy_params_from", "forward"])
def test_a_bare_executor_that_has_run_takes_new_weights(how):
    first = dense(DATA, "fc").simple_bind(mx.cpu(), "null", data=(2, 3))
    first.forward(data=np.ones((2, 3)))
    executor, new = first.reshape(data=(1, 3)), {"fc_weight": mx.nd.ones((6, 3))}
    executor.forward()[0].wait_to_read()
    first.copy_params_from(new) if how == "copy_params_from" else first.forward(**new)
    close(executor.forward()[0], np.full((1, 6), 3))


def normalised():
    return dense(S.BatchNorm(conv(DATA, "conv"), fix_gamma=False, name="norm"), "fc")


def doubled_weights(trial, *names):
    trial.weights = {name: array * 2 if name in names else array.copy() for name, array in trial.weights.items()}
    return {name: trial.weights[name] for name in names}


@pytest.mark.parametrize("changed", [(), ("conv_weight", "norm_beta")])
def test_weights_that_stock_gets_right_keep_their_bits(changed, mxfix_events):
    def outputs():
        trial = Trial(normalised())
        executor = trial.executor(trial.symbol)
        executor.forward(data=trial.inputs[0])
        doubled_weights(trial, *changed)
        executor.copy_params_from(trial.weights, trial.states)
        return trial.answers(lambda x: executor.forward(data=x))

    with mxfix.disabled():
        expected = outputs()
    assert error(outputs(), expected) == 0
    assert not list(mxfix_events)


@pytest.mark.parametrize("device", [0, 1])
@pytest.mark.parametrize("name", ["norm_beta", "fc_weight"])
def test_weights_that_another_executor_is_given_reach_the_fused_one(name, device):
    trial, context = Trial(normalised()), mx.cpu(device)
    writer = trial.symbol.simple_bind(context, "null", data=SHAPE)
    writer.copy_params_from(trial.weights, trial.states)
    fused = trial.symbol.get_backend_symbol("MKLDNN").bind(context, writer.arg_dict, aux_states=writer.aux_dict)
    fused.forward()
    writer.copy_params_from(doubled_weights(trial, name))
    assert error(trial.answers(lambda x: fused.forward(data=x)), trial.unfused()) < 1e-5


def test_an_executor_that_shares_weights_with_one_in_training_follows_its_updates():
    trial = Trial(normalised())
    trainer = trial.symbol.simple_bind(mx.cpu(), data=SHAPE)
    trainer.copy_params_from(trial.weights, trial.states)
    trial.weights, trial.states = {name: trainer.arg_dict[name] for name in trial.weights}, trainer.aux_dict
    scorer = trial.executor(trial.symbol)
    for _ in range(3):
        trainer.backward(trainer.forward(is_train=True, data=trial.inputs[0]))
        for name, weight in trial.weights.items():
            weight -= 0.001 * trainer.grad_dict[name]
        assert error(trial.answers(lambda x: scorer.forward(data=x)), trial.unfused()) < 1e-5


def test_a_monitor_sees_a_pass_that_runs_unfused_once():
    trial, monitor = Trial(normalised()), mx.mon.Monitor(1, pattern=".*output")
    executor = trial.executor(trial.symbol)
    monitor.install(executor)
    monitor.tic()
    executor.forward(is_train=True, data=trial.inputs[0])
    assert [name for _, name, _ in monitor.toc()] == ["conv_output", "norm_output", "fc_output"]


class Scoring(mx.gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.layer = mx.gluon.nn.Dense(3, activation="relu", use_bias=False, weight_initializer="ones")

    def hybrid_forward(self, F, query, keys):
        return F.FullyConnected(self.layer(query), keys, num_hidden=2, no_bias=True)


@mends("Parameter.set_data")
def test_a_fused_block_with_static_memory_takes_new_weights_and_weights_that_are_inputs():
    block, query = Scoring(), mx.nd.ones((1, 4))
    block.initialize()
    block.optimize_for(query, mx.nd.ones((2, 3)), backend="MKLDNN", static_alloc=True, static_shape=True)
    for weight, key in ((1, 1), (1, 2), (3, 2), (5, 1)):
        block.layer.weight.set_data(mx.nd.full((3, 4), weight))
        close(block(query, mx.nd.full((2, 3), key)), np.full((1, 2), 12 * weight * key))


@pytest.mark.parametrize("flaw", ["BatchNorm over another axis", "weights come from the data"])
def test_a_fusion_that_stock_saved_is_undone_where_its_subgraph_shows_what_was_meant(flaw):
    trial = Trial(FLAWED[flaw]())
    saved = mx.sym.load_json(stock_partition(trial.symbol, "MKLDNN").tojson())
    assert error(trial.bound(saved), trial.unfused()) < 1e-5


QUANTIZED = {
    "an output is read in floating point too": lambda: (lambda x: S.Group([S.tanh(x), x]))(conv(DATA)),
    "an output is read in eight bits too": lambda: (lambda x: S.Group([dense(x), x]))(dense(DATA)),
    "a ReLU follows a ReLU": lambda: conv(relu(relu(conv(DATA)))),
    "the convolution has groups": lambda: conv(DATA, num_group=2),
    "a signed addend meets a ReLU": lambda: relu(conv(DATA) + conv(DATA)),
    "an unsigned addend meets none": lambda: conv(DATA) + relu(conv(DATA)),
}


@mends("_LIB.MXQuantizeSymbol")
@pytest.mark.parametrize("flaw", QUANTIZED)
def test_quantization_costs_only_its_rounding(flaw):
    trial = Trial(QUANTIZED[flaw]())
    assert error(trial.quantized(), trial.unfused()) < 0.15


def test_any_backend_is_judged_by_the_graph_that_it_makes():
    def join_the_first_two(symbol):
        """Every reader of the exponential gets its sine, if that follows directly."""
        document = json.loads(symbol.tojson())
        nodes = document["nodes"]
        if [node["op"] for node in nodes[:3]] == ["null", "exp", "sin"]:
            body = json.loads(S.sin(S.exp(S.var("x"))).tojson())
            nodes[1] = {"op": "_CachedOp", "name": "both", "inputs": [[0, 0, 0]], "subgraphs": [body]}
            nodes[2] = {"op": "_copy", "name": "rest", "inputs": [[1, 0, 0]]}
        return mx.sym.load_json(json.dumps(document))

    grown, x = S.exp(DATA), mx.nd.array([0.5])
    symbol = S.sin(grown) + grown
    result = Checked(Partitioning("other"), join_the_first_two, graph_of).run(symbol)
    close(result.eval(data=x)[0], [np.sin(np.exp(0.5)) + np.exp(0.5)])
    with refused("other", "NONE", error=mxfix.GraphError):
        Checked(Partitioning("other", wants_gradients=True), join_the_first_two, graph_of).run(copy.copy(symbol))


def test_check_names_the_operators_that_stock_fuses_wrongly(tmp_path, capsys):
    for symbol, said in ((residual(), "\n  first_relu is fused with stem, but something"), (relu(conv(DATA)), " none")):
        symbol.save(str(tmp_path / "graph.json"))
        assert main(["check", str(tmp_path / "graph.json"), "--shape", "data=2,6,4,6"]) == 0
        assert "MKLDNN:" + said in capsys.readouterr().out


def test_assert_same_outputs_catches_what_stock_fused_with_or_without_the_patches():
    with mxfix.disabled():
        wrong = residual().get_backend_symbol("MKLDNN")
        with pytest.raises(AssertionError, match="differs"):
            assert_same_outputs(residual(), wrong, data=SHAPE)
    with pytest.raises(AssertionError, match="differs"):
        assert_same_outputs(residual(), wrong, data=SHAPE)
    assert_same_outputs(residual(), residual().get_backend_symbol("MKLDNN"), data=SHAPE)
