"""Iterators, sentences, and proposing buckets."""

from typing import TYPE_CHECKING

from mxfix.lazy import modules_on_first_use

if TYPE_CHECKING:
    from mxfix.data import sentence_index, sentences, unpadded
else:
    __getattr__ = modules_on_first_use(__name__)
