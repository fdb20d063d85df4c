"""Prints docs/patches.md from the table of patches."""

import mxfix
from mxfix.settings import GROUPS

OPENING = """\
# Patches

<!-- Generated: python scripts/patch_table.py > docs/patches.md -->

Everything that mxfix changes in MXNet. A patch is in place while any of its groups is on, and is left out on
versions that lack its target. `mxfix status` shows which apply on your machine; [the API](api.md#switches) switches
groups off and on.
"""


def page() -> str:
    groups = [f"| `{name}` | {summary} |" for name, summary in GROUPS.items()]
    rows = sorted(mxfix.status(), key=lambda row: ("numpy" not in row.groups, row.name.lower()))
    patches = [f"| `{row.name}` | {', '.join(row.groups)} | {row.summary} |" for row in rows]
    lines = [OPENING, "## Groups\n", "| Group | What it covers |", "|---|---|", *groups]
    return "\n".join([*lines, "\n## Patches\n", "| Patch | Groups | What it does |", "|---|---|---|", *patches])


if __name__ == "__main__":
    print(page())
