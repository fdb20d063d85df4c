"""Graphs as data: their operators, their shapes and the roles of their variables."""
