"""Leaderboard entries: their submission, validation, re-runs and pages."""
