"""Cached execution of tasks. This package knows nothing of suites or tuning."""
