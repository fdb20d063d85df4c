"""Finds and reads the files of a checkpoint, for `Module.load`, `Predictor`, `mxfix check` and the export."""

from __future__ import annotations

import contextlib
import functools
import glob
import os
import re
from pathlib import Path
from typing import Collection, Hashable, Iterable, NamedTuple

from mxfix.checkpoint import files, formats, saved_keys
from mxfix.graph.builder import rebuilt
from mxfix.graph.early_pooling import may_round_up
from mxfix.graph.model import Graph, parse_json
from mxfix.graph.symbols import graph_of, symbol_of
from mxfix.host import mx
from mxfix.host.arrays import shape_semantics
from mxfix.host.types import Symbol

_GRAPH = "-symbol.json"


class Checkpoint(NamedTuple):
    """The files of one saved model. A graph that is no bucket stands under its own file name."""

    graph_files: dict[Hashable, str]
    params_file: str
    listed: Collection[Hashable] = ()  # the keys that are known to have been saved together

    @classmethod
    def of_module(cls, prefix: str, epoch: int) -> Checkpoint:
        return cls({prefix + _GRAPH: prefix + _GRAPH}, formats.params_name(prefix, epoch))

    @classmethod
    def of_buckets(cls, prefix: str, epoch: int, keys: Iterable[Hashable]) -> Checkpoint:
        return cls({key: saved_keys.graph_file(prefix, key) for key in keys}, formats.params_name(prefix, epoch))

    @classmethod
    def found_at(cls, prefix: str, epoch: int) -> Checkpoint:
        """Whatever lies under this prefix: a plain graph, buckets, or both."""
        plain = cls.of_module(prefix, epoch)
        listed = saved_keys.graph_files(prefix)
        found = _existing({**listed, **plain.graph_files})
        # Before 1.6 a BucketingModule cannot save itself, and people wrote its graphs one by one. From then on, its
        # list names the graphs of the last save, and earlier weights may belong to others.
        if not found or (listed and _may_have_been_followed(plain.params_file, prefix)):
            paths = glob.glob(f"{glob.escape(prefix)}-*{_GRAPH}")
            keys = {path[len(prefix) + 1 : -len(_GRAPH)]: path for path in set(paths).difference(found.values())}
            found = {**{int(key): keys[key] for key in sorted(keys) if key.isdecimal()}, **found}
        if not found:
            message = f"There is no file {prefix}{_GRAPH}, and no bucket's."
            raise files.refusal(message, "Check the prefix.", FileNotFoundError)
        return plain._replace(graph_files=found, listed=list(listed))

    @classmethod
    def of_files(cls, graph_file: str, params_file: str) -> Checkpoint:
        """With all the buckets, if this graph is one of those that were saved with these weights."""
        listed = _existing(saved_keys.graph_files(re.sub(r"-\d+\.params$", "", params_file)))
        buckets = cls(listed, params_file, list(listed))
        return buckets if buckets.keys_of(graph_file) else cls({graph_file: graph_file}, params_file)

    def keys_of(self, graph_file: str) -> list[Hashable]:
        paths = _existing(self.graph_files) if os.path.exists(graph_file) else {}
        return [key for key, path in paths.items() if os.path.samefile(path, graph_file)]

    def symbols(self) -> dict[Hashable, Symbol]:
        """Load the graphs as stock does, which also takes URLs and pipes."""
        return {key: mx.sym.load(path) for key, path in self.graph_files.items()}

    def graphs(self) -> dict[Hashable, Graph]:
        """Parse and check the graphs. They may hold operators that this build of MXNet lacks, such as a loss."""
        return {key: _upgraded(parse_graph(path), path) for key, path in self.graph_files.items()}

    def may_round_up(self) -> bool:
        """Whether the graphs are of the time when pooling rounded up."""
        return all(may_round_up(Path(path).read_bytes()) for path in self.graph_files.values())

    def params(self) -> formats.Params:
        return formats.read_params(self.params_file)


def _may_have_been_followed(params_file: str, prefix: str) -> bool:
    """Whether another save may have listed the buckets. One save writes its weights first, and that list last."""
    epochs = glob.glob(f"{glob.escape(prefix)}-[0-9]*.params") if os.path.exists(params_file) else []
    others = [path for path in epochs if os.path.exists(path) and not os.path.samefile(path, params_file)]
    saved, listed = (os.path.getmtime(path) if others else 0 for path in (params_file, prefix + saved_keys.SUFFIX))
    return saved > listed or any(os.path.getmtime(path) >= saved for path in others)


def _existing(paths: dict[Hashable, str]) -> dict[Hashable, str]:
    return {key: path for key, path in paths.items() if os.path.exists(path)}


def _upgraded(graph: Graph, path: str) -> Graph:
    """The graph as MXNet reads it, which brings old JSON up to date; or as it is, if MXNet lacks an operator."""
    with shape_semantics(of_numpy=graph.has_numpy_shapes):
        # The file itself keeps the order of a foreign loop's inputs. Written anew, it has no escape that MXNet lacks.
        for load in (functools.partial(mx.sym.load, path), functools.partial(symbol_of, graph)):
            with contextlib.suppress(mx.base.MXNetError):
                return graph_of(load())
    return rebuilt(graph, {})


def parse_graph(path: str) -> Graph:
    """Parse a file, and refuse it by name unless it is a whole graph."""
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
    raise files.refusal(f"{path} is not a graph of MXNet's in UTF-8 JSON: {reason}.", "Restore it.")


def _flaw(graph: Graph, first_outputs: list[int]) -> str | None:
    """What is wrong with the edges. MXNet trusts those of a file, and may end the process on a wrong one."""
    if not graph.heads:
        return "it has no outputs"
    if not all(isinstance(node.name, str) and "\0" not in node.name for node in graph.nodes):
        return "a node's name is not plain text"
    counts_outputs = len(first_outputs) == len(graph.nodes) + 1
    for entries in [*(node.inputs for node in graph.nodes), graph.heads]:
        for source, output in entries:
            if not 0 <= source < len(graph.nodes):
                return f"it refers to node {source} of {len(graph.nodes)}"
            listed = first_outputs[source + 1] - first_outputs[source] if counts_outputs else output + 1
            if output and not 0 < output < max(listed, graph.nodes[source].number("num_outputs", 0)):
                return f"node {source} has no output {output}"
    # Other tools may list a node after its readers, which is fine unless that closes a circle.
    waiting = [len(dict(node.inputs)) for node in graph.nodes]
    ready = [index for index, count in enumerate(waiting) if not count]
    for index in ready:
        for reader in graph.readers[index]:
            waiting[reader] -= 1
            ready += [] if waiting[reader] else [reader]
    return "its nodes read each other in a circle" if any(waiting) else None
