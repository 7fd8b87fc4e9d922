"""Denoising networks. Each maps a diffused batch and its levels to an estimate of the clean batch."""
