"""The direction of imports, as docs/development.md gives it."""

import ast
import re
from collections import Counter

from models import ROOT, run_code

PACKAGE = ROOT / "mxfix"
# A part may import from its own layer and from those before it.
LAYERS = [
    ["environment", "errors", "settings", "tables", "undo", "lazy", "recent", "progress"],
    ["events", "usage"],
    ["reporting"],
    ["host", "compat"],
    ["patching"],
    ["graph"],
    ["data", "checkpoint", "subgraphs.ordering"],
    ["subgraphs.partitioning", "subgraphs.control_flow"],
    ["transforms"],
    ["conversion", "module.inputs"],
    ["module.training"],
    ["module.rebind"],
    ["module.bucketing"],
    ["module.scoring"],
    ["patches"],
    ["tools.launching"],
    ["tools.serving"],
    ["tools.onnx", "tools.check"],
    ["tools.predictor"],
    ["__init__"],
    ["testing", "tools.compare"],
    ["tools.commands"],
    ["cli"],
    ["__main__"],
]
LEVEL = {part: level for level, layer in enumerate(LAYERS) for part in layer}


def part_of(names):
    """The entry of LAYERS that holds a module, given as the names below `mxfix`."""
    return next((part for part in (".".join(names[:2]), ".".join(names[:1])) if part in LEVEL), "__init__")


def imports_of(path):
    """Dotted names, with `from a import b` given as a.b."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{'.' * node.level}{node.module}.{alias.name}" for alias in node.names)


def edges():
    for path in PACKAGE.rglob("*.py"):
        for name in imports_of(path):
            yield part_of(path.relative_to(PACKAGE).with_suffix("").parts), name.split(".")


def test_imports_point_one_way():
    inside = {(part, part_of(name[1:])) for part, name in edges() if name[0] == "mxfix"}
    assert len(inside) > 30
    assert {(part, used) for part, used in inside if LEVEL[used] > LEVEL[part]} == set()
    assert {(part, used) for part, used in inside if part != used and (used, part) in inside} == set()


def test_mxnet_is_reached_only_through_the_host():
    assert [part for part, name in edges() if name[0] in ("mxnet", "")] == []


def private_names(path):
    """Private attributes of anything but `self`, also where they are spelt as a keyword or for `getattr`."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Attribute) and not ast.dump(node.value).startswith(("Name(id='self'", "Name(id='sys'")):
            yield node.attr
        elif isinstance(node, ast.Call):
            yield from (keyword.arg or "" for keyword in node.keywords)
            if getattr(node.func, "id", "").endswith("attr") and len(node.args) > 1:
                yield str(getattr(node.args[1], "value", getattr(node.args[1], "s", "")))


def test_only_the_host_touches_mxnets_private_attributes():
    ours = re.compile(r"__|_mxfix|_self_|_(replace|asdict|fields|make|set|exit)$")
    found = {
        (str(path.relative_to(PACKAGE)), name)
        for path in PACKAGE.rglob("*.py")
        if path.relative_to(PACKAGE).parts[0] not in ("host", "compat")
        for name in private_names(path)
        if name.startswith("_") and not ours.match(name)
    }
    assert found == set()
    assert "_buckets" in private_names(PACKAGE / "host" / "modules.py")


def test_no_two_classes_share_a_name():
    trees = [ast.parse(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")]
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert len(names) > 100 and [name for name, count in names.items() if count > 1] == []


def test_the_core_stands_alone():
    code = """
        import sys, mxfix, mxnet as mx, numpy as np

        def parts():
            print(*sorted({name.split(".")[1] for name in sys.modules if name.startswith("mxfix.")}), sep=",")

        def network(length):
            steps, _ = mx.rnn.LSTMCell(2).unroll(length, mx.sym.var("data"), merge_outputs=False)
            return mx.sym.LinearRegressionOutput(steps[-1], name="softmax"), ["data"], ["softmax_label"]

        parts()
        batches = mx.io.NDArrayIter(np.ones((5, 4, 3)), np.ones((5, 2)), batch_size=2)
        module = mx.mod.Module(*network(4))
        module.fit(batches, batches, "mse", num_epoch=1)
        mx.mod.BucketingModule(network, 4).bind(batches.provide_data, batches.provide_label)
        parts()
        mxfix.unroll(network(4)[0], data=(2, 5, 3))
        parts()
    """
    imported, trained, unrolled = (set(line.split(",")) for line in run_code(code).split())
    assert imported.isdisjoint(["graph", "transforms", "tools"])
    assert "graph" in trained and trained.isdisjoint(["transforms", "tools"])
    assert unrolled - trained == {"transforms"}


def test_first_use_survives_a_change_of_folder_and_a_fork_in_another_thread(tmp_path):
    code = f"""
        import os, signal, sys, threading, time

        os.chdir({str(ROOT.parent)!r})
        sys.path.insert(0, {ROOT.name!r})
        sys.meta_path[:] = [each for each in sys.meta_path if "editable" not in each.__module__]
        import mxfix, mxnet as mx

        os.chdir({str(tmp_path)!r})
        network, started = mx.sym.var("data") + 1, threading.Event()

        class SlowDisk:
            def find_spec(self, name, path, target=None):
                if name == "mxfix.graph.model" and not started.is_set():
                    started.set()
                    time.sleep(0.3)

        sys.meta_path.insert(0, SlowDisk())
        threading.Thread(target=lambda: mx.sym.load_json(network.tojson())).start()
        assert started.wait(20)
        if not os.fork():
            signal.alarm(20)
            os._exit(len(mx.sym.load_json(network.tojson()).list_arguments()) - 1)
        print(os.wait()[1])
    """
    assert run_code(code).split() == ["0"]
