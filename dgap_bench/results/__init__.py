"""The results of a run: their schema, their metrics and their files."""
