import json
import subprocess
import sys
from pathlib import Path

import mxnet as mx
import pytest
from models import dense, needs, python, sum_of_steps, towers

from mxfix import cli
from mxfix.cli import buckets

WRONG_KEY = """
import os, sys
import mxnet as mx

graph = lambda n: (mx.sym.add_n(*mx.sym.split(mx.sym.var("data"), num_outputs=n, squeeze_axis=True)), ["data"], [])
module = mx.mod.BucketingModule(graph, 5)
module.bind([("data", (2, 5, 3))], for_training=False)
module.init_params()
os.chdir(os.sep)
module.forward(mx.io.DataBatch([mx.nd.ones((2, 4, 3))], bucket_key=3))
print(module.get_outputs()[0].asnumpy()[0, 0])
"""
SELF_PORTRAIT = """
import sys, neighbour
print(sys.argv[1:], sys.argv[0].endswith("program.py"), __name__, vars(sys.modules["__main__"]) is globals())
sys.exit(7)
"""


@pytest.fixture
def command(capsys):
    """Runs a command in this process, and gives its exit code and all that it printed."""

    def run(*arguments):
        try:
            code = cli.main(list(map(str, arguments)))
        except SystemExit as stop:
            code = stop.code
        return code, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize("name", ["run", "status", "check", "buckets"])
def test_each_command_has_help(command, name):
    assert name in command("--help")[1]
    code, text = command(name, "--help")
    assert (code, text.split()[:3]) == (0, ["usage:", "mxfix", name])


def test_the_command_is_installed():
    result = subprocess.run([str(Path(sys.executable).with_name("mxfix"))], capture_output=True, text=True)
    assert (result.returncode, result.stderr.split()[:2]) == (2, ["usage:", "mxfix"])


@pytest.mark.parametrize("program", [["folder/program.py"], ["-m", "program"]])
def test_a_program_keeps_its_arguments_its_main_and_its_exit_code(program, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "program.py").write_text(SELF_PORTRAIT)
    (tmp_path / "folder" / "neighbour.py").touch()
    arguments = [*program, "--strict", "-m", "--", "a b", "-h"]
    cwd = tmp_path / "folder" if "-m" in program else tmp_path
    ours, plain = python("-m", "mxfix", "run", *arguments, cwd=cwd), python(*arguments, cwd=cwd)
    assert (ours.returncode, ours.stdout) == (7, plain.stdout)
    assert plain.stdout.endswith("True __main__ True\n")


@pytest.mark.parametrize(("options", "code", "outcome"), [([], 0, "repair"), (["--strict"], 1, "refuse")])
def test_an_unedited_program_is_repaired_and_reported_however_it_ends(options, code, outcome, tmp_path):
    (tmp_path / "train.py").write_text(WRONG_KEY)
    result = python("-m", "mxfix", "run", *options, "--report", "report.json", "train.py", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (code, "" if code else "4.0\n")
    (cause,) = json.loads((tmp_path / "report.json").read_text())["causes"]
    assert (cause["outcome"], Path(cause["filename"]).name, cause["lineno"]) == (outcome, "train.py", 10)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ([], "name a script"),
        (["no.py"], "no file"),
        (["-m", "no.such"], "no module"),
        (["--report", "/no/r", "."], "report"),
    ],
)
def test_run_explains_bad_arguments(arguments, named):
    result = python("-m", "mxfix", "run", *arguments)
    assert (result.returncode, named in result.stderr) == (2, True)


def test_status_shows_versions_and_patches(command):
    code, text = command("status")
    assert code == 0
    assert f"MXNet {mx.__version__}" in text
    assert ["BucketingModule.forward", "buckets", "applied"] in [line.split() for line in text.splitlines()]


def test_status_says_why_mxnet_does_not_import(tmp_path):
    (tmp_path / "mxnet.py").write_text("import ctypes; ctypes.CDLL('libgomp.so.0')")
    result = python("-m", "mxfix", "status", PYTHONPATH=str(tmp_path))
    assert result.returncode == 1
    assert "MXNet does not import" in result.stdout
    assert "apt-get install libgomp1" in result.stdout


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
        (sum_of_steps(5)[0] / 5, "2,7,3", 1, ["Refused.", "divscalar", "BucketingModule"]),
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
        (None, "2,3", "NAME=32,78"),
        (None, "input=2,3", "no input 'input'"),
        ("", "data=2,3", "not a graph"),
        ("[1]", "data=2,3", "not a graph"),
        ("[" * 100_000, "data=2,3", "not a graph"),
        ('{"nodes": [], "arg_nodes": [], "heads": [[4, 0, 0]]}', "data=2,3", "not a graph"),
    ],
    ids=["size", "no name", "other name", "empty", "no object", "deep", "loose edge"],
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


CORPUS = "".join("wörd " * length + "\n" for length in [2, 2, 2, 3, 9, 9, 10])


@pytest.fixture
def propose(command, tmp_path):
    def run(content, *options):
        (tmp_path / "corpus.txt").write_bytes(content)
        return command("buckets", tmp_path / "corpus.txt", "--count", 2, "--batch-size", 2, *options)

    return run


def test_buckets_are_proposed_beside_evenly_spaced_ones(propose):
    code, text = propose(CORPUS.encode())
    assert code == 0
    assert [" ".join(line.split()) for line in text.splitlines()] == [
        "7 sentences, 37 words, 2 to 10 words long",
        "",
        "padding sentences left out buckets",
        "proposed 5 (11.9%) 1 [3, 10]",
        "evenly spaced 13 (26.0%) 1 [5, 10]",
    ]


def test_a_corpus_as_people_save_it_gives_the_same_result(propose):
    untidy = "\n" + CORPUS.replace(" ", " \t").replace("\n", "\r\n  \r\n").rstrip()
    assert propose(untidy.encode("utf-8-sig")) == propose(CORPUS.encode())


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"\n \n", "no sentence"),
        (CORPUS.encode("latin-1"), "not UTF-8"),
        (CORPUS.encode("utf-16"), "not UTF-8"),
        ("a b".encode("utf-16-le"), "NUL"),
        (b"a\n" + b"a " * buckets.LONGEST_LINE, "line 2 has over"),
    ],
    ids=["blank", "latin-1", "utf-16", "utf-16 unmarked", "one long line"],
)
def test_a_bad_corpus_is_explained(propose, content, named):
    code, text = propose(content)
    assert (code, named in text) == (2, True)


def test_progress_is_shown_on_a_terminal_only(propose, monkeypatch):
    assert "Read" not in propose(b"a b\n" * 100_000)[1]
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "\rRead 50000 lines, 5" in propose(b"a b\n" * 100_000)[1]


def test_the_plot_is_drawn_or_its_failure_explained(propose, tmp_path, monkeypatch):
    assert propose(CORPUS.encode(), "--plot", tmp_path / "lengths.png")[0] == 0
    assert (tmp_path / "lengths.png").read_bytes().startswith(b"\x89PNG")
    assert "cannot write" in propose(CORPUS.encode(), "--plot", tmp_path / "no" / "lengths.png")[1]
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert "extra `plot`" in propose(CORPUS.encode(), "--plot", tmp_path / "lengths.png")[1]
