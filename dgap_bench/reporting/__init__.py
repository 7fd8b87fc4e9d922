"""Presentation: sections turn results into blocks, and renderers turn blocks into files."""
