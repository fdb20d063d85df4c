"""From symbol to symbol. Each rewrite is a pattern, a check and a replacement."""
