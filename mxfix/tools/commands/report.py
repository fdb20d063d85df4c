"""Print a saved report as a table.

FILE is the JSON that `mxfix run --report` or `mxfix.report().to_json()` wrote.
"""

from __future__ import annotations

import argparse
import json

from mxfix import reporting
from mxfix.tables import printable
from mxfix.tools.commands.arguments import UsageError

LARGEST_REPORT = 64 * 2**20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="the saved report")


def execute(options: argparse.Namespace) -> int:
    with open(options.file, "rb") as stream:
        content = stream.read(LARGEST_REPORT + 1)
    if len(content) > LARGEST_REPORT:
        raise UsageError(f"{options.file} is not a report: it has over {LARGEST_REPORT} bytes")
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{options.file} is not JSON in UTF-8: {error}") from None
    try:
        if document["version"] != reporting.VERSION:
            raise UsageError(
                f"{options.file} has version {document['version']!r}; this mxfix reads version {reporting.VERSION}"
            )
        text = reporting.as_text(document)
    except (KeyError, TypeError, AttributeError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else "it is laid out differently"
        raise UsageError(f"{options.file} is not a report of mxfix: {problem}") from None
    print(printable(text))
    return 0
