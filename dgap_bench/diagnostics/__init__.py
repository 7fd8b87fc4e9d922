"""Checks of defenses, detectors and evaluations. `dgap_bench.reporting` presents their results."""
