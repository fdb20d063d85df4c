"""Programs that stand on the patches: serving, export, comparing runs, and the commands. Loaded on first use."""
