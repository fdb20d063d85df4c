"""The two ways in which work on a graph fails. Callers turn them into events; users never see these classes."""

from __future__ import annotations


class OperatorError(Exception):
    """An operator rules out what was asked: another length, fusing, a conversion.

    `reason` completes the sentence "Operator ...", or stands alone if no one operator is to blame.
    """

    node = -1  # the operator's position in its graph, where a caller needs it, since names may repeat

    def __init__(self, operator: str = "", reason: str = "", remedy: str = "") -> None:
        super().__init__(f"Operator {operator} {reason}." if operator else reason)
        self.operator, self.reason, self.remedy = operator, reason, remedy


class InferenceError(OperatorError):
    """Shape inference rejects the given shapes. `detail` says why, mostly in MXNet's words."""

    def __init__(self, operator: str, detail: str) -> None:
        self.detail = detail.rstrip(".")
        super().__init__(operator, f"objects: {self.detail}" if operator else f"The graph objects: {self.detail}.")
