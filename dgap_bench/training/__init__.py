"""Training purifiers and small detectors."""
