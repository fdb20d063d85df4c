"""The direction of imports, as docs/development.md gives it."""

import ast

from models import ROOT

PACKAGE = ROOT / "mxfix"
# A part may import from its own layer and from those before it.
LAYERS = [
    ["environment", "errors", "settings", "tables", "undo", "recent"],
    ["events", "usage"],
    ["reporting"],
    ["host", "compat"],
    ["patching"],
    ["launching"],
    ["graph"],
    ["shapes"],
    ["ordering"],
    ["rewrite", "data"],
    ["training"],
    ["rebind"],
    ["bucketing"],
    ["scoring"],
    ["patches", "serving"],
    ["__init__"],
    ["testing", "comparing"],
    ["cli"],
    ["__main__"],
]
LEVEL = {part: level for level, layer in enumerate(LAYERS) for part in layer}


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
            yield path.relative_to(PACKAGE).with_suffix("").parts[0], name.split(".")


def test_imports_point_one_way():
    inside = {(part, [*name, "__init__"][1]) for part, name in edges() if name[0] == "mxfix"}
    assert len(inside) > 30
    assert {(part, used) for part, used in inside if LEVEL[used] > LEVEL[part]} == set()
    assert {(part, used) for part, used in inside if part != used and (used, part) in inside} == set()


def test_mxnet_is_reached_only_through_the_host_and_never_from_the_graph():
    assert [part for part, name in edges() if name[0] in ("mxnet", "")] == []
    assert [name for part, name in edges() if part == "graph" and name[:2] == ["mxfix", "host"]] == []
