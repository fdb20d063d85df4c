"""What the commands share."""

from __future__ import annotations

import argparse


class UsageError(Exception):
    """Bad arguments or input: reported in one line, with exit code 2."""


def positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)
