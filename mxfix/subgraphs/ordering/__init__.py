"""Input order across partitioning, loading and control flow."""
