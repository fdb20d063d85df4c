"""Prints docs/patches.md from the table of patches."""

import mxfix
from mxfix.settings import GROUPS

OPENING = """\
# Patches

<!-- Generated: python scripts/patch_table.py > docs/patches.md -->

All that mxfix changes in MXNet, by [group](api.md#switches). A patch is in place while any of its groups is on, on the
versions that have its target. `mxfix.status()` says what each does.
"""


def page() -> str:
    sections = []
    for group, summary in GROUPS.items():
        names = sorted(
            {row.name for row in mxfix.status() if group in row.groups}, key=lambda name: (name.lower(), name)
        )
        sections.append(f"## {group}\n\n{summary}.\n\n{', '.join(f'`{name}`' for name in names)}".strip())
    return "\n".join([OPENING, "\n\n".join(sections)])


if __name__ == "__main__":
    print(page())
