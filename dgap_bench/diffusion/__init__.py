"""Diffusion purification: signal representations, denoising networks, and the sampler."""
