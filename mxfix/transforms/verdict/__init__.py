"""Whether a graph that was written for one size is right at another."""
