"""The numbers in the text of an attribute."""

from __future__ import annotations

import math
import re

# A number that stands alone in an attribute, unlike the 32 of "float32".
NUMBER = re.compile(r"(?<![\w.])-?\d+\.?\d*(?:e[-+]?\d+)?")


def values(text: str) -> list[float]:
    return [float(word) for word in NUMBER.findall(text)]


def with_value(text: str, position: int, value: float) -> str:
    """The attribute with one of its numbers replaced."""
    match = list(NUMBER.finditer(text))[position]
    whole = match.group().lstrip("-").isdigit() and close(value, round(value))
    return f"{text[: match.start()]}{round(value) if whole else float(value)}{text[match.end() :]}"


def close(one: float, other: float) -> bool:
    """Equal as far as float32 can tell."""
    return math.isclose(one, other, rel_tol=3e-7)
