"""A Module's record, and how it moves to other shapes."""
