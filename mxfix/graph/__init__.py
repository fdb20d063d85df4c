"""Symbol JSON as plain Python data. Nothing here imports MXNet."""
