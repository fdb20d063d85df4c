"""Runs a trained network from its files alone. `loading` shows the steps from a checkpoint to a Network."""
