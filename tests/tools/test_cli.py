import codecs
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import mxnet as mx
import pytest
from models import ROOT, python

import mxfix
from mxfix import cli, events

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
print(sys.argv, __file__, __spec__ and __spec__.name, sys.path[0], sorted(globals()))
import atexit
atexit.register(lambda: print(__name__, vars(sys.modules["__main__"]) is globals()))
sys.exit(7)
"""
PARENT = """
import multiprocessing, sys
import numpy as np

def describe(method):
    settings = sys.modules["mxfix"].settings.settings
    return method, np.float, settings.strict, settings.fuse_loops, settings.exact_scores, sys.argv[1:]

def compute():
    import mxnet as mx
    return float(mx.nd.ones(3).sum().asscalar())

if __name__ == "__main__":
    for method in ("forkserver", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(*pool.apply(describe, [method]), pool.apply(compute) if method == "spawn" else "")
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


@pytest.mark.parametrize("name", cli.COMMANDS)
def test_each_command_has_help(command, name):
    assert name in command("--help")[1]
    code, text = command(name, "--help")
    assert (code, text.split()[:3]) == (0, ["usage:", "mxfix", name])


def test_the_command_is_installed():
    result = subprocess.run([str(Path(sys.executable).with_name("mxfix"))], capture_output=True, text=True)
    assert (result.returncode, result.stderr.split()[:2]) == (2, ["usage:", "mxfix"])


@pytest.mark.parametrize("program", [["folder/program.py"], ["-m", "program"], ["folder"]])
def test_a_program_keeps_its_arguments_its_main_and_its_exit_code(program, tmp_path):
    (tmp_path / "folder").mkdir()
    for name in ("program.py", "__main__.py"):
        (tmp_path / "folder" / name).write_text(SELF_PORTRAIT)
    (tmp_path / "folder" / "neighbour.py").touch()
    arguments = [*program, "--strict", "-m", "--", "a b", "-h"]
    cwd = tmp_path / "folder" if "-m" in program else tmp_path
    ours, plain = python("-m", "mxfix", "run", *arguments, cwd=cwd), python(*arguments, cwd=cwd)
    if program == ["folder"]:  # early Pythons leave this path relative
        ours.stdout, plain.stdout = (each.stdout.replace(f"{tmp_path}{os.sep}", "") for each in (ours, plain))
    assert (ours.returncode, ours.stdout) == (7, plain.stdout)
    assert plain.stdout.endswith("__main__ True\n")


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
        (["-m", ".relative"], "no module"),
        ([ROOT / "docs"], "no __main__.py"),
        (["--report", "/no/r", __file__], "report"),
    ],
)
def test_run_explains_bad_arguments(command, arguments, named):
    code, text = command("run", *arguments)
    assert (code, named in text, text.count("\n")) == (2, True, 1)


@pytest.mark.parametrize("kind", ["KeyError", "GeneratorExit"])
def test_a_failing_program_shows_the_traceback_that_python_would(tmp_path, kind):
    (tmp_path / "program.py").write_text(f"def fail():\n    raise {kind}('mine')\nfail()")
    ours, plain = python("-m", "mxfix", "run", "program.py", cwd=tmp_path), python("program.py", cwd=tmp_path)
    assert (ours.returncode, ours.stderr) == (1, plain.stderr)


def test_the_report_covers_a_thread_that_outlasts_the_last_line(tmp_path):
    program = """
        import threading
        from mxfix import events
        threading.Timer(0.2, events.fixed, ["late", "from a thread"]).start()
    """
    (tmp_path / "program.py").write_text(textwrap.dedent(program))
    python("-m", "mxfix", "run", "--report", "report.json", "program.py", cwd=tmp_path)
    assert [each["cause"] for each in json.loads((tmp_path / "report.json").read_text())["causes"]] == ["late"]


def test_children_are_joined_before_an_earlier_exit_handler_runs(tmp_path):
    program = """
        import atexit
        atexit.register(print, "handler", flush=True)
        import multiprocessing, time
        multiprocessing.get_context("fork").Process(target=lambda: (time.sleep(0.2), print("child"))).start()
    """
    (tmp_path / "program.py").write_text(textwrap.dedent(program))
    ours, plain = python("-m", "mxfix", "run", "program.py", cwd=tmp_path), python("program.py", cwd=tmp_path)
    assert ours.stdout == plain.stdout == "child\nhandler\n"


def test_a_name_that_the_terminal_cannot_show_is_escaped(tmp_path):
    left = [{"what": "caf\u00e9", "why": "", "count": 1}]
    (tmp_path / "report.json").write_text(json.dumps({"version": 1, "causes": [], "modules": [], "stood_aside": left}))
    assert "caf\\xe9" in python("-m", "mxfix", "report", tmp_path / "report.json", PYTHONIOENCODING="ascii").stdout


def test_children_that_start_afresh_are_patched_and_inherit_the_switches(tmp_path):
    (tmp_path / "parent.py").write_text(PARENT)
    switches = ["--strict", "--legacy", "--fuse", "--exact-scores"]
    result = python("-m", "mxfix", "run", *switches, "parent.py", "own", cwd=tmp_path)
    inherited = "<class 'float'> True True True ['own']"
    assert result.stdout.splitlines() == [f"forkserver {inherited} ", f"spawn {inherited} 3.0"], result.stderr


def test_a_closed_pipe_ends_a_command_quietly(tmp_path):
    (tmp_path / "report.json").write_text(mxfix.report().to_json())
    reader, writer = os.pipe()
    os.close(reader)
    arguments = [sys.executable, "-m", "mxfix", "report", str(tmp_path / "report.json")]
    result = subprocess.run(arguments, stdout=writer, stderr=subprocess.PIPE, cwd=ROOT)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


def test_a_bad_mode_is_one_line_for_the_command_and_an_error_for_an_import():
    result = python("-m", "mxfix", "status", MXFIX="loud")
    assert (result.returncode, result.stderr.count("\n"), "MXFIX='loud'" in result.stderr) == (2, 1, True)
    assert "ValueError: MXFIX='loud'" in python("-c", "import mxfix", MXFIX="loud").stderr


@pytest.mark.parametrize(("error", "code", "text"), [(KeyboardInterrupt(), 130, ""), (KeyError(5), 2, "KeyError: 5")])
def test_nothing_that_a_command_raises_ends_in_a_traceback(command, monkeypatch, error, code, text):
    def fail(_options):
        raise error

    monkeypatch.setattr("mxfix.tools.commands.status.execute", fail)
    result, printed = command("status")
    assert (result, text in printed) == (code, True)


def test_a_saved_report_prints_as_the_live_one_however_it_was_saved(command, tmp_path):
    events.fixed("inputs reordered", "for the report")
    report, path = mxfix.report(), tmp_path / "report.json"
    for content in (report.to_json().encode(), codecs.BOM_UTF8 + report.to_json().replace("\n", "\r\n").encode()):
        path.write_bytes(content)
        assert command("report", path) == (0, f"{report}\n")


def test_a_report_without_the_count_of_what_was_left_alone_prints(command, tmp_path):
    (tmp_path / "report.json").write_text('{"version": 1, "causes": [], "modules": []}')
    assert command("report", tmp_path / "report.json") == (0, "mxfix has had nothing to fix.\n")


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (None, "No such file"),
        ("", "not JSON"),
        ("[" * 100_000, "not JSON"),
        ("[]", "not a report"),
        ('{"version": 1}', "lacks 'causes'"),
        ('{"version": 2}', "version 2"),
    ],
    ids=["missing", "empty", "deep", "list", "incomplete", "newer"],
)
def test_report_explains_a_bad_file(command, tmp_path, content, named):
    if content is not None:
        (tmp_path / "report.json").write_text(content)
    code, text = command("report", tmp_path / "report.json")
    assert (code, named in text, text.count("\n")) == (2, True, 1)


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
