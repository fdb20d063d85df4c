"""How an export is refused."""

from __future__ import annotations

import contextlib
from typing import Iterator

from mxfix import events
from mxfix.errors import ExportError, MxfixError
from mxfix.graph.errors import OperatorError
from mxfix.graph.inference import native_reason
from mxfix.host import mx


class UncheckedError(OperatorError):
    """A file may be right, but one side cannot run it, as in a type that has no kernel for the CPU."""


def refusal(message: str, remedy: str = "", also: tuple[type, ...] = ()) -> Exception:
    return events.refusal(events.Notice(events.REFUSE, "export", message, remedy, ExportError, also))


@contextlib.contextmanager
def refusing() -> Iterator[None]:
    """Turn whatever MXNet or the work on a graph raises into an ExportError."""
    try:
        yield
    except MxfixError:
        raise
    except OperatorError as error:
        raise refusal(str(error), f"Nothing was written. {error.remedy}".strip()) from error
    except mx.base.MXNetError as error:
        raise refusal(f"MXNet fails on this graph: {native_reason(error)}", "Nothing was written.") from error
