"""Iterators, sentences, and proposing buckets."""
