"""Numba kernels for the CPU, and the layers that stand in for torch's to call them."""
