"""Readers of protocols and score files."""
