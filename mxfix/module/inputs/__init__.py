"""What a batch is, shape inference, and whether a graph fits."""
