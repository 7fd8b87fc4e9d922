"""Verdicts on recordings, and the calibrations that they depend on."""
