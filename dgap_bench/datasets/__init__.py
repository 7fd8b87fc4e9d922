"""Suites, and the corpora that they are built from."""
