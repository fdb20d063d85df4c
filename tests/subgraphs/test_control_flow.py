import codecs
import json
import pickle

import mxnet as mx
import numpy as np
import pytest
from models import arrays, close, draw, mends, needs, refused, warned

import mxfix
from mxfix.subgraphs.ordering import body_inputs

pytestmark = needs(1, 3)
FLAG = mx.sym.var("flag")


def node(op, name, inputs=(), **extra):
    return dict(op=op, name=name, inputs=[[index, 0, 0] for index in inputs], **extra)


def graph(variables, *operators):
    """The variables come first, and the last operator is the output."""
    nodes = [node("null", name) for name in variables] + list(operators)
    heads = [[len(nodes) - 1, 0, 0]]
    return {
        "nodes": nodes,
        "arg_nodes": list(range(len(variables))),
        "heads": heads,
        "attrs": {"mxnet_version": ["int", 10300]},
    }


def foreach(body):
    locs = {"in_data_locs": "[0]", "in_state_locs": "[]", "remain_locs": "[1]"}
    return node(
        "_foreach",
        "loop",
        [0, 1],
        subgraphs=[body],
        attrs={"num_args": "3", "num_outputs": "1", "num_out_data": "1", **locs},
    )


def loop_json(inner=("rows", "level"), op="elemwise_sub"):
    """In declared order, each step computes `level op row`."""
    return json.dumps(graph(["rows", "level"], foreach(graph(inner, node(op, "gap", [1, 0])))), indent=1)


def evaluate(symbol, **values):
    return symbol.eval(**arrays(values))[0]


@mends("_LIB.MXSymbolCreateFromJSON")
@pytest.mark.parametrize("inner", [("rows", "level"), ("rows-0", "level0"), ("body_rows", "q")])
def test_names_decide_the_reading(inner):
    rows, level = draw(4, 3), draw(3)
    close(evaluate(mx.sym.load_json(loop_json(inner)), rows=rows, level=level), level - rows)


def through_every_loader(tmp_path, content, rows, level):
    prefix = str(tmp_path / "model")
    (tmp_path / "model-symbol.json").write_bytes(content)
    mx.nd.save(prefix + "-0000.params", arrays({"arg:level": level}))
    yield evaluate(pickle.loads(pickle.dumps(mx.sym.load(prefix + "-symbol.json"))), rows=rows, level=level)
    module = mx.mod.Module.load(prefix, 0, data_names=["rows", "level"], label_names=None)
    descriptions = [mx.io.DataDesc("rows", rows.shape), mx.io.DataDesc("level", level.shape, layout="C")]
    module.bind(descriptions, for_training=False)
    module.forward(mx.io.DataBatch([mx.nd.array(rows), mx.nd.array(level)]))
    yield module.get_outputs()[0]
    yield mx.gluon.SymbolBlock.imports(prefix + "-symbol.json", ["rows", "level"])(
        mx.nd.array(rows), mx.nd.array(level)
    )


@mends("_LIB.MXSymbolCreateFromFile")
@pytest.mark.parametrize("saved", [str.encode, lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n\r\n").encode()])
def test_every_loader_reads_alike(saved, tmp_path):
    rows, level = draw(4, 3), draw(3)
    for outputs in through_every_loader(tmp_path, saved(loop_json()), rows, level):
        close(outputs, level - rows)


def test_shapes_decide_when_names_do_not(tmp_path):
    rows, level = draw(4, 3, 2), draw(5, 3)
    assert mx.sym.load_json(loop_json("pq", "dot")).infer_shape(rows=rows.shape, level=level.shape)[1] == [(4, 5, 2)]
    for outputs in through_every_loader(tmp_path, loop_json("pq", "dot").encode(), rows, level):
        close(outputs, np.matmul(level, rows))


def test_a_predictor_reads_a_loop_as_the_other_loaders_do(tmp_path):
    rows, level = draw(4, 3), draw(3)
    (tmp_path / "loop-symbol.json").write_text(loop_json())
    mx.nd.save(str(tmp_path / "loop-0000.params"), {"arg:level": mx.nd.array(level)})
    close(mxfix.Predictor.load(tmp_path / "loop", 0)(rows), level - rows)


def test_a_file_that_fits_both_readings_warns_unless_the_user_says():
    rows, level = draw(4, 3), draw(3)
    symbol = mx.sym.load_json(loop_json("pq"))
    resaved = symbol.tojson()
    with warned("loop", "subgraph_order"):
        close(evaluate(symbol, rows=rows, level=level), rows - level)
    assert "mxfix" not in symbol.tojson()
    for order, expected in (("depth_first", rows - level), ("arg_nodes", level - rows)):
        for text in (loop_json("pq"), resaved):
            with mxfix.subgraph_order(order):
                chosen = mx.sym.load_json(text)
            close(evaluate(chosen, rows=rows, level=level), expected)


def test_a_graph_that_mxnet_wrote_is_left_alone_even_when_renumbered():
    level = mx.sym.var("level")
    symbol, _ = mx.sym.contrib.foreach(lambda row, _: (level - row, []), mx.sym.var("rows"), [])
    document = json.loads(symbol.tojson())
    assert body_inputs.choose_readings(document, None) == []
    body = document["nodes"][-1]["subgraphs"][0]
    body["nodes"][:2] = body["nodes"][1::-1]
    for entry in body["nodes"][2]["inputs"]:
        entry[0] = 1 - entry[0]
    values = {"rows": draw(4, 3), "level": draw(3)}
    close(evaluate(mx.sym.load_json(json.dumps(document)), **values), values["level"] - values["rows"])


def test_while_loop_and_cond_follow_the_same_rule():
    names = ["value", "limit"]
    below = graph(names, node("_greater", "below", [1, 0]))
    advance = graph(
        names, node("_mul_scalar", "part", [1], attrs={"scalar": "0.25"}), node("elemwise_add", "add", [2, 0])
    )
    locs = {"cond_input_locs": "[0, 1]", "func_input_locs": "[0, 1]", "func_var_locs": "[0]"}
    attrs = {"num_args": "4", "num_outputs": "1", "num_out_data": "0", "max_iterations": "10", **locs}
    loop = node("_while_loop", "loop", [0, 1], subgraphs=[below, advance], attrs=attrs)
    close(evaluate(mx.sym.load_json(json.dumps(graph(names, loop))), value=[1], limit=[8]), [9])
    locs = dict.fromkeys(["cond_input_locs", "then_input_locs", "else_input_locs"], "[0, 1]")
    branches = [below, graph(names, node("elemwise_sub", "gap", [1, 0])), advance]
    branch = node("_cond", "branch", [0, 1], subgraphs=branches, attrs={"num_args": "5", "num_outputs": "1", **locs})
    symbol = mx.sym.load_json(json.dumps(graph(names, branch)))
    close(evaluate(symbol, value=[1], limit=[8]), [7])
    close(evaluate(symbol, value=[8], limit=[4]), [9])


def nested(depth):
    document = graph(["rows", "level"], node("elemwise_sub", "gap", [1, 0]))
    for _ in range(depth):
        document = graph(["rows", "level"], foreach(document))
    return json.dumps(document)


def test_nested_loops_are_read_at_every_depth():
    rows, level = draw(2, 2, 4, 3), draw(3)
    close(evaluate(mx.sym.load_json(nested(3)), rows=rows, level=level), level - rows)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (nested(body_inputs.DEEPEST + 1), body_inputs.DEEPEST),
        ('{"subgraphs": ' + "[" * 100_000, "nested"),
        (loop_json()[:-20], "line"),
        ('{"nodes": [}', "column"),
        ("", "JSON"),
        ('{"subgraphs": []}', "laid out"),
        (loop_json().replace('"[1]"', '"[7]"'), "remain_locs"),
        (json.dumps(graph(["rows", "level"], foreach(graph("pq", node("dot", "gap", [1, 9]))))), "node 9"),
    ],
    ids=range(8),
)
def test_malformed_json_gets_a_clear_error(text, named):
    with refused(named, error=mxfix.GraphError):
        mx.sym.load_json(text)


def test_a_graph_without_subgraphs_is_not_parsed_again(monkeypatch):
    text = mx.sym.sin(mx.sym.var("angle")).tojson()
    monkeypatch.delattr(json, "loads")
    assert mx.sym.load_json(text).list_inputs() == ["angle"]


@mends("foreach", "while_loop")
def test_states_may_start_from_one_symbol():
    start, steps = mx.sym.var("start"), draw(4, 1)
    _, (_, falling) = mx.sym.contrib.foreach(
        lambda x, states: (x * 1, [states[0] + x, states[1] - x]), mx.sym.var("steps"), [start, start]
    )
    close(evaluate(falling, steps=steps, start=[1]), 1 - steps.sum(axis=0))
    _, (_, total) = mx.sym.contrib.while_loop(
        lambda count, total: count < 4, lambda count, total: ([], [count + 1, total + count]), [start, start], 10
    )
    close(evaluate(total, start=[1]), [7])


@mends("cond", "_cut_subgraph")
def test_namesakes_that_a_body_reads_stay_distinct():
    angle, value = mx.sym.var("angle"), draw(3)
    sine, cosine = mx.sym.sin(angle, name="wave"), mx.sym.cos(angle, name="wave")
    branch = mx.sym.contrib.cond(mx.sym.var("flag") > 0, lambda: sine - cosine, lambda: cosine - sine)
    for flag in (1, -1):
        close(evaluate(branch, angle=value, flag=[flag]), flag * (np.sin(value) - np.cos(value)))
    mapped, _ = mx.sym.contrib.foreach(lambda x, _: (x + mx.sym.sum(sine - 2 * cosine), []), cosine.reshape((3, 1)), [])
    close(evaluate(mapped, angle=value)[:, 0], np.cos(value) + (np.sin(value) - 2 * np.cos(value)).sum())
    assert (sine.name, cosine.name) == ("wave", "wave")


def test_a_branch_does_not_take_an_operator_for_the_variable_of_its_name():
    angle, value = mx.sym.var("angle"), draw(3)
    sine, named_alike = mx.sym.sin(angle, name="wave"), mx.sym.var("wave_output")
    flag, values = mx.sym.var("flag") > 0, {"angle": value, "flag": [-1]}
    made_there = mx.sym.contrib.cond(flag, lambda: sine * 1, lambda: mx.sym.var("wave") * 2)
    close(evaluate(made_there, wave=value, **values), 2 * value)
    read_there = mx.sym.contrib.cond(flag, lambda: named_alike * 1, lambda: sine * 2)
    close(evaluate(read_there, wave_output=value, **values), 2 * np.sin(value))


def layer(data):
    return mx.sym.FullyConnected(data, num_hidden=2, no_bias=True, name="layer")


def scan(rows, start):
    return mx.sym.contrib.foreach(lambda row, state: ([], layer(row + state)), rows, start)[1]


def branch(then, otherwise):
    return mx.sym.contrib.cond(FLAG > 0, then, otherwise)


def counting(x):
    return mx.sym.contrib.while_loop(
        lambda state: mx.sym.sum(state) < mx.sym.var("limit"), lambda state: ([], [layer(state)]), [x], 3
    )[1][0]


def declared_outside(x, _rows):
    first, second = mx.sym.var("layer_weight"), mx.sym.var("layer_weight")
    return branch(lambda: mx.sym.dot(x, first), lambda: mx.sym.dot(x, second) + layer(x))


VALID_ON_STOCK = {
    "a loop with its own layer": lambda x, rows: scan(rows, x),
    "a while loop with its own layer and limit": lambda x, _: counting(x),
    "a loop in each branch": lambda x, rows: branch(lambda: scan(rows, x), lambda: scan(rows * 2, x)),
    "if, elif, else": lambda x, _: branch(lambda: layer(x), lambda: branch(lambda: layer(x) * 2, lambda: layer(x))),
    "once or twice": lambda x, _: branch(lambda: layer(x), lambda: layer(layer(x))),
    "declared outside": declared_outside,
    "a control character": lambda x, rows: scan(rows, x + mx.sym.var("offset", attr={"__fields__": "a\x1fb"})),
}


def structure(document):
    return [
        (
            (each["op"], each["name"], each["inputs"]),
            {key: value for key, value in each.get("attrs", {}).items() if key.endswith("_locs")},
            list(map(structure, each.get("subgraphs", ()))),
        )
        for each in document["nodes"]
    ]


@pytest.mark.parametrize("name", VALID_ON_STOCK)
def test_what_stock_builds_correctly_is_the_same_graph(name):
    def built():
        with mx.name.NameManager():
            text = VALID_ON_STOCK[name](mx.sym.var("x"), mx.sym.var("rows")).tojson()
        return structure(json.loads(text, strict=False))

    with mxfix.disabled():
        stock = built()
    assert built() == stock


def in_a_branch(shared, x):
    return branch(lambda: shared(x), lambda: x * 1)


def in_a_while_loop(shared, x):
    def step(left, state):
        return [], [left - 1, shared(state)]

    return mx.sym.contrib.while_loop(lambda left, _: left > 0, step, [mx.sym.identity(FLAG), x], 2)[1][1]


def in_a_loop_in_the_other_branch(shared, x):
    def once():
        return mx.sym.contrib.foreach(lambda row, _: (shared(row), []), x.expand_dims(0), [])[0].reshape((1, 2))

    return mx.sym.contrib.cond(FLAG <= 0, lambda: x * 1, once)


def in_a_branch_in_a_loop(shared, x):
    def step(left, state):
        return [], [left - 1, in_a_branch(shared, state)]

    return mx.sym.contrib.while_loop(lambda left, _: left > 0, step, [mx.sym.ones(1), x], 2)[1][1]


def gradient_by_executor(symbol):
    inputs = arrays({"x": draw(1, 2), "shared_weight": draw(2, 2), "flag": [0]})
    executor = symbol.bind(mx.cpu(), inputs, {name: array.zeros_like() for name, array in inputs.items()})

    def gradient(**values):
        executor.forward(is_train=True, **values)
        executor.backward(mx.nd.ones((1, 2)))
        return executor.grad_dict["shared_weight"]

    return gradient


def gradient_by_cached_op(symbol):
    operator = mx.nd.CachedOp(symbol)

    def gradient(**values):
        values["shared_weight"].attach_grad()
        with mx.autograd.record():
            output = operator(*map(values.get, symbol.list_inputs()))
        output.backward()
        return values["shared_weight"].grad

    return gradient


@pytest.mark.parametrize("differentiate", [gradient_by_executor, gradient_by_cached_op])
@pytest.mark.parametrize("place", [in_a_branch, in_a_while_loop, in_a_loop_in_the_other_branch, in_a_branch_in_a_loop])
def test_a_use_of_a_shared_layer_that_is_skipped_adds_no_gradient(place, differentiate):
    shared = mx.gluon.nn.Dense(2, in_units=2, use_bias=False, prefix="shared_")
    symbol = shared(place(shared, mx.sym.var("x")))
    assert symbol.list_arguments().count("shared_weight") == 1
    gradient, x, weight, head = differentiate(symbol), draw(1, 2), draw(2, 2), np.ones((1, 2))
    twice, once = head.T.dot(x.dot(weight.T)) + head.dot(weight).T.dot(x), head.T.dot(x)
    for flag, expected in [(0, once), (1, twice), (0, once), (1, twice)]:
        close(gradient(**arrays({"x": x, "shared_weight": weight, "flag": [flag]})), expected)


def test_a_layer_may_be_shared_by_an_inner_loop_and_the_body_around_it():
    shared = mx.gluon.nn.Dense(2, in_units=2, use_bias=False, prefix="shared_")

    def block(rows, _):
        return shared(mx.sym.sum(mx.sym.contrib.foreach(lambda row, _: (shared(row), []), rows, [])[0], axis=0)), []

    symbol, blocks, weight = mx.sym.contrib.foreach(block, mx.sym.var("blocks"), [])[0], draw(2, 3, 1, 2), draw(2, 2)
    assert symbol.list_arguments() == ["blocks", "shared_weight"]
    close(evaluate(symbol, blocks=blocks, shared_weight=weight), blocks.sum(axis=1).dot(weight.T).dot(weight.T))


def test_with_control_flow_off_a_loop_is_read_as_on_stock():
    rows, level = draw(4, 3), draw(3)
    with mxfix.disabled("control_flow"):
        close(evaluate(mx.sym.load_json(loop_json()), rows=rows, level=level), rows - level)


def test_text_after_the_graph_is_ignored_as_on_stock():
    text = scan(mx.sym.var("rows"), mx.sym.var("x")).tojson() + "\n# saved by hand"
    assert mx.sym.load_json(text).list_arguments() == ["rows", "x", "layer_weight"]


def test_a_nested_loop_may_run_over_what_the_outer_one_does():
    values, x = mx.sym.var("values"), draw(3, 1)

    def row(outer, _):
        return mx.sym.contrib.foreach(lambda inner, _: (outer - inner, []), values, [])

    close(evaluate(mx.sym.contrib.foreach(row, values, [])[0], values=x), x[:, None] - x[None])


def test_a_layer_used_inside_and_after_a_loop_is_one_argument_with_one_gradient():
    layer = mx.gluon.nn.Dense(3, in_units=3, use_bias=False, prefix="layer_")
    mapped, _ = mx.sym.contrib.foreach(lambda x, _: (layer(x), []), mx.sym.var("steps"), [])
    symbol = layer(mx.sym.sum(mapped, axis=0))
    assert symbol.list_arguments() == ["steps", "layer_weight"]
    steps, weight, head = draw(4, 2, 3), draw(3, 3), np.ones((2, 3))
    executor = symbol.simple_bind(mx.cpu(), steps=steps.shape)
    executor.forward(is_train=True, steps=steps, layer_weight=weight)
    executor.backward(mx.nd.array(head))
    total = steps.sum(axis=0)
    close(executor.grad_dict["layer_weight"], head.T.dot(total.dot(weight.T)) + head.dot(weight).T.dot(total))
