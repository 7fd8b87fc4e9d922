"""Speed measurements, each beside its baseline."""
