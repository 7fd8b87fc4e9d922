"""The residual encoders on a CPU, compiled with Numba."""
