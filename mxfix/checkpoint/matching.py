"""Compares the weights that are given with those that a graph needs."""

from __future__ import annotations

import difflib
from typing import Mapping, NamedTuple

from mxfix.graph.model import Shape

# Looking for the nearest name compares it with every other, so a file of another model gets only so many hints.
_MOST_HINTS = 25


class Mismatch(NamedTuple):
    """Each list holds names. A shape is None where it is not known."""

    misshapen: list[str]
    missing: list[str]
    surplus: list[str]
    needed: Mapping[str, Shape | None]
    given: Mapping[str, Shape | None]

    def lines(self) -> list[str]:
        """One sentence for each weight; none if all is well."""
        return [
            *(
                f"{name!r} is given as {self.given[name]}, and has to be {self.needed[name]}."
                for name in self.misshapen
            ),
            *_sentences(self.missing, self.needed, "is missing", self.surplus, "given"),
            *_sentences(self.surplus, self.given, "is surplus", self.missing or list(self.needed), "needed"),
        ]


def compare(needed: Mapping[str, Shape | None], given: Mapping[str, Shape | None]) -> Mismatch:
    return Mismatch(
        misshapen=[name for name in needed if name in given and _differ(needed[name], given[name])],
        missing=[name for name in needed if name not in given],
        surplus=[name for name in given if name not in needed],
        needed=needed,
        given=given,
    )


def _differ(needed: Shape | None, given: Shape | None) -> bool:
    return needed is not None and given is not None and tuple(needed) != tuple(given)


def _sentences(
    names: list[str], shapes: Mapping[str, Shape | None], verdict: str, others: list[str], role: str
) -> list[str]:
    sentences = []
    for number, name in enumerate(names):
        shape = "" if shapes[name] is None else f" of shape {shapes[name]}"
        nearest = difflib.get_close_matches(str(name), list(map(str, others)), n=1) if number < _MOST_HINTS else []
        hint = f"; the nearest {role} name is {nearest[0]!r}" if nearest else ""
        sentences.append(f"{name!r}{shape} {verdict}{hint}.")
    return sentences
