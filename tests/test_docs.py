"""Runs the code in the README and the docs.

A page's `python` blocks make one script, except that a block which opens with "# name.py" is saved as that file.
Then each `$` line of its `console` blocks is run, and has to print what follows it, with "..." for anything.
"""

import os
import re
import subprocess
import sys

import pytest
from models import ROOT, needs, python

import mxfix

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = ROOT / "docs" / "examples"
on_the_documented_version = needs(1, 9)


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text("utf-8"))


@on_the_documented_version
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_code_runs_and_prints_what_the_page_shows(page, tmp_path):
    if "mxfix export" in "".join(blocks(page, "console")):
        pytest.importorskip("onnxruntime")
    files = {}
    for block in blocks(page, "python"):
        name = re.match(r"# (\w+\.py)\n|", block).group(1) or "page.py"
        files[name] = files.get(name, "") + block
    for name, code in files.items():
        (tmp_path / name).write_text(code, "utf-8")
    commands = re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks(page, "console")))
    assert commands or "page.py" in files
    if "page.py" in files:
        result = python("page.py", cwd=tmp_path)
        assert result.returncode == 0, result.stderr
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    for command, shown in commands:
        environment = {**os.environ, "PATH": path, "PYTHONUNBUFFERED": "1", "COLUMNS": "200"}
        result = subprocess.run(f"{command} 2>&1", shell=True, cwd=tmp_path, env=environment, stdout=subprocess.PIPE)
        printed = " ".join(result.stdout.decode().split())
        pattern = ".*".join(re.escape(" ".join(part.split())) for part in shown.split("..."))
        assert re.fullmatch(pattern, printed), f"$ {command}\n{result.stdout.decode()}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_manual_stays_short():
    pages = [page for page in PAGES if page.name != "CHANGELOG.md"]
    assert sum(len(page.read_text("utf-8").split()) for page in pages) < 19_000


def test_the_table_of_patches_is_up_to_date():
    assert python(ROOT / "scripts" / "patch_table.py").stdout == (ROOT / "docs" / "patches.md").read_text("utf-8")


def test_every_public_name_and_every_warning_is_documented():
    api, errors = ((ROOT / "docs" / name).read_text("utf-8") for name in ("api.md", "errors.md"))
    assert [name for name in mxfix.__all__ if f"`{name}" not in api and f"{name}`" not in errors] == []
    source = "".join(path.read_text("utf-8") for path in (ROOT / "mxfix").rglob("*.py"))
    causes = re.findall(r'Notice\(\s*(?:events\.WARN|events\.REPAIR|outcome),\s*"([^"]+)"', source)
    assert len(causes) > 5
    assert [cause for cause in causes if f"`{cause}`" not in errors] == []


@on_the_documented_version
def test_the_language_model_trains_through_wrong_keys_on_a_file(tmp_path):
    short, long = "the cat sat on the mat. ", "a dog that the cat saw ran down the road and over the hill to town. "
    (tmp_path / "text.txt").write_text((short + long) * 128, "utf-8-sig")
    result = python(EXAMPLES / "language_model.py", tmp_path / "text.txt", "--epochs", 2)
    assert result.returncode == 0, result.stderr
    assert "stopped:" in result.stdout
    first, second, *with_right_keys, served = map(float, re.findall(r"perplexity (\S+)", result.stdout))
    assert max(second, served) < first
    assert len(re.findall(r"(?:as cells|fused): \S+ seconds", result.stdout)) == 2
    assert [first, second] == with_right_keys


@on_the_documented_version
def test_the_captioning_network_is_validated_on_longer_captions_and_writes_its_own():
    result = python(EXAMPLES / "captioning.py")
    assert result.returncode == 0, result.stderr
    assert "stopped: 47 does not evenly divide 78" in result.stdout
    assert float(re.findall(r"accuracy (\S+)", result.stdout)[-1]) > 0.8
    assert "  two dogs play in snow\n" in result.stdout
