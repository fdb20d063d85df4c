"""A converter for each operator that can be exported."""
