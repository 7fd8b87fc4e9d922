"""Detector networks, their optimized implementations and their checkpoints."""
