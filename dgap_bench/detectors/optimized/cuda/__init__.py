"""Triton kernels for the residual encoders, and CUDA graph capture."""
