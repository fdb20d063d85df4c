# ruff: noqa: F811 (the fixture `command` is imported)
import mxnet as mx
import pytest
from models import dense, language_model, needs, sum_of_steps, towers
from test_cli import command  # noqa: F401 (a fixture)


def loop_over_slices(length):
    data = mx.sym.var("data")
    steps = [mx.sym.flatten(mx.sym.slice_axis(data, 1, t, t + 1)) for t in range(length)]
    return mx.rnn.RNNCell(2).unroll(length, steps)[0][-1]


@pytest.fixture
def saved(tmp_path):
    def save(symbol):
        symbol.save(str(tmp_path / "model-symbol.json"))
        return tmp_path / "model-symbol.json"

    return save


@pytest.mark.parametrize(
    ("graph", "shape", "code", "phrases"),
    [
        (sum_of_steps(5)[0], "2,5,3", 0, ["Runs.", "(2, 1)", "hazards: none"]),
        (sum_of_steps(5)[0], "2,7,3", 0, ["Would be unrolled again.", "7 steps in place of 5"]),
        (sum_of_steps(5)[0] / 5, "2,7,3", 1, ["Refused.", "divscalar", "--length-free", "as a bucket"]),
        (loop_over_slices(5), "2,7,3", 0, ["Runs.", "mxfix.unroll"]),
        (mx.sym.var("data") + mx.sym.var("data"), "2,3", 0, ["2 inputs are named 'data'"]),
    ],
)
def test_check_gives_a_verdict(command, saved, graph, shape, code, phrases):
    result, text = command("check", saved(graph), "--shape", f"data={shape}")
    assert result == code
    assert [phrase for phrase in phrases if phrase not in text] == []


def test_check_holds_saved_weights_against_the_shapes(command, saved, tmp_path):
    mx.nd.save(str(tmp_path / "model.params"), {"arg:fc_weight": mx.nd.ones((1, 3))})
    arguments = ["check", saved(dense(mx.sym.var("data"))), "--params", tmp_path / "model.params", "--shape"]
    assert command(*arguments, "data=2,3")[0] == 0
    code, text = command(*arguments, "data=2,4")
    assert (code, "'fc_weight' is (1, 3) and would have to be (1, 4)" in text) == (1, True)


@needs(1, 8)
def test_check_lists_what_fusion_would_reorder(command, saved):
    text = command("check", saved(towers()), "--shape", "left=1,3,4,4", "--shape", "right=1,3,4,4")[1]
    assert "MKLDNN fusion reorders ['left'" in text


@pytest.mark.parametrize(
    ("content", "shape", "named"),
    [
        (None, "data=2,x", "positive whole number"),
        (None, "data=2,2147483648", "too large"),
        (None, "2,3", "NAME=32,78"),
        (None, "input=2,3", "no input 'input'"),
        ("", "data=2,3", "not a graph"),
        ("[1]", "data=2,3", "not a graph"),
        ("[" * 100_000, "data=2,3", "not a graph"),
        ('{"nodes": [], "arg_nodes": [], "heads": [[4, 0, 0]]}', "data=2,3", "not a graph"),
    ],
    ids=["size", "huge", "no name", "other name", "empty", "no object", "deep", "loose edge"],
)
def test_check_explains_bad_input(command, saved, content, shape, named):
    path = saved(sum_of_steps(5)[0])
    if content is not None:
        path.write_text(content)
    code, text = command("check", path, "--shape", shape)
    assert (code, named in text) == (2, True)


def test_check_reads_a_graph_that_an_editor_saved(command, saved):
    path = saved(sum_of_steps(5)[0])
    clean = command("check", path, "--shape", "data=2,7,3")
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig") + b"\r\n\r\n")
    assert command("check", path, "--shape", "data=2,7,3") == clean


@pytest.fixture
def params(tmp_path):
    def save(**shapes):
        mx.nd.save(str(tmp_path / "model.params"), {f"arg:{name}": mx.nd.ones(shape) for name, shape in shapes.items()})
        return tmp_path / "model.params"

    return save


def test_check_lists_the_parts_and_needs_no_label_shape(command, saved):
    cell = mx.rnn.GRUCell(4, prefix="gru_")
    outputs = cell.unroll(5, mx.sym.var("frames"), begin_state=[mx.sym.var("memory")], merge_outputs=True)[0]
    scores = dense(mx.sym.reshape(outputs, (-1, 4)), width=3)
    graph = mx.sym.SoftmaxOutput(scores, mx.sym.reshape(mx.sym.var("tags"), (-1,)), name="prob")
    for length in (5, 8):
        code, text = command("check", saved(graph), "--shape", f"frames=2,{length},3")
        lines = [f"Inputs: frames (2, {length}, 3)", "Labels: tags", "States: memory (2, 4)", "Outputs: prob_output"]
        assert (code, [line for line in lines if line not in text.splitlines()]) == (0, []), text
        assert f"[({2 * length}, 3)]" in text


def test_check_names_missing_and_surplus_weights(command, saved, params):
    graph = saved(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, no_bias=True, name="fc"))
    code, text = command("check", graph, "--shape", "data=1,3", "--params", params(fc1_weight=(2, 3)))
    assert (code, text.split()[0]) == (1, "Refused.")
    assert "'fc_weight' is missing" in text
    assert "'fc1_weight' of shape (2, 3) is surplus" in text
    code, text = command("check", graph, "--shape", "data=1,3", "--params", params(fc_weight=(2, 3), spare=(1,)))
    assert (code, "'spare' of shape (1,) is surplus" in text) == (0, True)


def test_check_accepts_a_whole_checkpoint_at_another_length(command, saved, params):
    graph = language_model(5)[0]
    shapes = dict(zip(graph.list_arguments(), graph.infer_shape(data=(2, 5), label=(2, 5))[0]))
    weights = params(**{name: shape for name, shape in shapes.items() if name not in ("data", "label")})
    code, text = command("check", saved(graph), "--shape", "data=3,8", "--params", weights)
    assert (code, "8 steps in place of 5" in text, "missing" in text) == (0, True, False)


def test_check_takes_the_size_of_a_step_from_the_weights_or_the_old_shape(command, saved, params):
    columns = list(mx.sym.split(mx.sym.var("data"), num_outputs=8))
    arguments = ["check", saved(mx.rnn.RNNCell(2, prefix="").unroll(8, columns)[0][-1]), "--shape", "data=2,27"]
    weights = params(i2h_weight=(2, 3), i2h_bias=(2,), h2h_weight=(2, 2), h2h_bias=(2,))
    for told in (["--params", weights], ["--trained-on", "data=2,24"]):
        code, text = command(*arguments, *told)
        assert (code, "9 steps in place of 8" in text, "assumed" in text) == (0, True, False), text
    assert "--trained-on" in command(*arguments)[1]


def test_check_refuses_a_file_that_holds_no_weights(command, saved):
    graph = saved(sum_of_steps(5)[0])
    code, text = command("check", graph, "--shape", "data=2,5,3", "--params", graph)
    assert (code, graph.name in text) == (2, True)


@pytest.mark.parametrize(("length", "headline"), [(5, "Runs."), (7, "Would be unrolled again.")])
def test_check_needs_no_shape_for_the_label_of_ctc(command, saved, length, headline):
    scores = mx.sym.stack(*mx.rnn.RNNCell(4).unroll(5, mx.sym.var("data"), merge_outputs=False)[0])
    graph = mx.sym.MakeLoss(mx.sym.contrib.ctc_loss(scores, mx.sym.var("text"))[0])
    code, text = command("check", saved(graph), "--shape", f"data=2,{length},3")
    assert (code, text.splitlines()[0]) == (0, headline)
    assert f"without the loss: [({length}, 2, 4)]" in text
    assert "Labels: text" in text


def test_the_label_of_a_loss_written_by_hand_is_no_missing_weight(command, saved, tmp_path):
    mx.nd.save(str(tmp_path / "model.params"), {"arg:fc_weight": mx.nd.ones((1, 3))})
    graph = mx.sym.MakeLoss(-mx.sym.pick(dense(mx.sym.var("data")), mx.sym.var("answer"), axis=1))
    code, text = command("check", saved(graph), "--params", tmp_path / "model.params", "--shape", "data=2,3")
    assert (code, "Labels: answer" in text) == (0, True)


def test_check_gives_the_predictors_verdict_on_a_graph_without_loops(command, saved):
    graph = saved(mx.sym._internal._div_scalar(mx.sym.sum(mx.sym.var("data"), axis=1), scalar=20, name="average"))
    for shapes, expected in [
        (["--shape", "data=2,20"], (0, False)),
        (["--shape", "data=2,27"], (0, True)),
        (["--shape", "data=3,20", "--trained-on", "data=2,20"], (0, False)),
        (["--shape", "data=2,27", "--trained-on", "data=2,20"], (1, True)),
    ]:
        code, text = command("check", graph, *shapes)
        assert (code, "Operator average" in text.partition("Inputs:")[0]) == expected, text


def test_check_finds_the_shapes_of_states_with_and_without_weights(command, saved, params):
    starts = [mx.sym.var("h"), mx.sym.var("c")]
    graph = mx.rnn.LSTMCell(2, prefix="").unroll(6, mx.sym.var("data"), starts, merge_outputs=True)[0]
    weights = params(i2h_weight=(8, 3), i2h_bias=(8,), h2h_weight=(8, 2), h2h_bias=(8,))
    for more in (["--shape", "data=4,6,3"], ["--shape", "data=4,9,3"], ["--params", weights, "--shape", "data=4,9,3"]):
        code, text = command("check", saved(graph), *more)
        assert (code, "States: h (4, 2), c (4, 2)" in text) == (0, True), text
    code, text = command("check", saved(graph), "--params", weights)
    free, fixed = text.partition("Free axes:")[2].split("Fixed axes:")
    assert (code, free.split()) == (0, "data axis 0 (batch) data axis 1 (length)".split())  # noqa: SIM905
    assert "data axis 2" in fixed


def test_check_lists_the_layers_that_can_be_chosen(command, saved):
    halves = mx.sym.split(
        mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=6, name="wide"), num_outputs=2, name="cut"
    )
    arguments = ["check", saved(mx.sym.SoftmaxOutput(halves[0] * halves[1], name="out")), "--shape", "data=2,5"]
    rows = [line.split(None, 2) for line in command(*arguments, "--layers")[1].partition("Layers:\n")[2].splitlines()]
    assert ["cut_output1", "SliceChannel", "(2, 3)"] in rows and ["out", "SoftmaxOutput", "(2, 3)"] in rows
    for name, _, shape in rows[1:]:
        assert f"[{shape}]" in command(*arguments, "--layer", name)[1]


def test_names_from_a_file_are_printed_as_text(command, saved):
    graph = saved(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, name="\x1b[2J\u202eré"))
    for name in ("data", "other"):
        text = command("check", graph, "--shape", f"{name}=2,6", "--layers")[1]
        assert "\\x1b[2J\\u202eré" in text and "\x1b" not in text


def test_a_label_that_is_given_a_shape_has_to_fit(command, saved):
    arguments = ["check", saved(mx.sym.SoftmaxOutput(dense(mx.sym.var("data")), name="out")), "--shape", "data=2,3"]
    assert [command(*arguments, "--shape", f"out_label={rows}")[0] for rows in (2, 5)] == [0, 1]
