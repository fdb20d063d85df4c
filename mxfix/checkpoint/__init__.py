"""The files of a checkpoint: one reader, one safe writer, and the layouts of recurrent weights."""
