"""Numba kernels for CPUs with AVX-512 bf16, and the layers that stand in for torch's to call them."""
