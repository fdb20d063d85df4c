"""What a batch is, whether a graph fits it, which key is right, and how to re-bind."""
