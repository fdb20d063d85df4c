"""Finds and reads the files of a checkpoint."""

from __future__ import annotations

import glob
import os
import re
from typing import Hashable

from mxfix.checkpoint import files, saved_keys
from mxfix.graph.model import Graph, parse_json

_GRAPH = "-symbol.json"


def graphs_of(prefix: str) -> dict[Hashable, str]:
    """The graph files by bucket key. A checkpoint's plain graph stands under its own file name."""
    found = {key: path for key, path in saved_keys.graph_files(prefix).items() if os.path.exists(path)}
    if os.path.exists(prefix + _GRAPH):
        found[prefix + _GRAPH] = prefix + _GRAPH
    if not found:
        # Before 1.6 a BucketingModule cannot save itself, and people wrote its graphs one by one.
        keys = {path[len(prefix) + 1 : -len(_GRAPH)]: path for path in glob.glob(f"{glob.escape(prefix)}-*{_GRAPH}")}
        found = {int(key): path for key, path in keys.items() if key.isdecimal()}
    if not found:
        raise files.refusal(
            f"There is no file {prefix}{_GRAPH}, and no bucket's.", "Check the prefix.", FileNotFoundError
        )
    return found


def with_siblings(symbol_path: str, params_path: str) -> dict[Hashable, str]:
    """All the buckets, if this graph is one of those that were saved with these weights."""
    buckets = saved_keys.graph_files(re.sub(r"-\d+\.params$", "", params_path))
    found = {key: path for key, path in buckets.items() if os.path.exists(path)}
    is_one_of_them = os.path.exists(symbol_path) and any(os.path.samefile(symbol_path, path) for path in found.values())
    return found if is_one_of_them else {symbol_path: symbol_path}


def read_graph(path: str) -> Graph:
    try:
        with open(path, encoding="utf-8-sig") as file:
            document = parse_json(file.read())
        graph = Graph.from_document(document)
        reason = _flaw(graph, document.get("node_row_ptr", []))
        if reason is None:
            return graph
    except OSError as error:
        raise files.refusal(f"{path} cannot be read: {error.strerror}.", "Check the name.", type(error)) from None
    except (ValueError, RecursionError) as error:
        reason = str(error)
    except (LookupError, TypeError, AttributeError):
        reason = "it has no list of nodes and heads"
    raise files.refusal(f"{path} is not a graph of MXNet's: {reason}.", "Restore it.")


def _flaw(graph: Graph, first_outputs: list[int]) -> str | None:
    """MXNet trusts the edges of a file, and may end the process on a wrong one."""
    if not graph.heads:
        return "it has no outputs"
    counts_outputs = len(first_outputs) == len(graph.nodes) + 1
    for reader, entries in enumerate([*(node.inputs for node in graph.nodes), graph.heads]):
        for source, output in entries:
            if not 0 <= source < reader:
                return f"node {source} is read before it is defined"
            if output and counts_outputs and not 0 < output < first_outputs[source + 1] - first_outputs[source]:
                return f"node {source} has no output {output}"
    return None
