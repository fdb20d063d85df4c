"""What `mxfix check` finds out about a checkpoint."""
