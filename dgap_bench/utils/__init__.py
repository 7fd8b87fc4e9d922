"""Utilities that depend on no other package of dgap-bench."""
