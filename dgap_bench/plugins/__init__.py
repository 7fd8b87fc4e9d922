"""Discovering, building and fingerprinting plugins."""
