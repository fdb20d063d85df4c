"""Parameters, optimizer state and checkpoints, by name."""
